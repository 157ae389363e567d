"""The whole `extract` command on each input, from start to exit: tiles a second and peak memory.

An input is a slide or a folder of slides. `lazyslide` and `resnet` (int8) run the whole ResNet-18.
`default` and `exact` are the default encoder, a part of that network, in int8 and in float32.
Each program first runs untimed on a small slide, to compile and cache what it needs.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from histonote.slides.discovery import find_slides

OPTIONS = {
    "default": [],
    "exact": ["--precision", "exact"],
    "resnet": ["--encoder", "timm/resnet18.a1_in1k"],
}
PROGRAMS = ("lazyslide", *OPTIONS)


class Run(NamedTuple):
    tiles: int
    seconds: float
    cpu_seconds: float
    peak_mb: float
    """Of the largest process."""


def command(program: str, slides: Path, folder: Path, peer: Path) -> list[object]:
    if program == "lazyslide":
        files = find_slides(slides)
        return [peer, Path(__file__).with_name("lazyslide_extract.py"), folder, *files]
    return [sys.executable, "-m", "histonote", "extract", slides, "-o", folder, *OPTIONS[program]]


def run(program: str, slide: Path, peer: Path) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        words = list(map(str, command(program, slide, Path(folder), peer)))
        start = time.perf_counter()
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"failed: {' '.join(words)}")
        if program == "lazyslide":
            tiles = output.split()[-1]
        else:
            with Path(folder, "status.csv").open(newline="", encoding="utf-8") as file:
                tiles = sum(int(row["tiles"]) for row in csv.DictReader(file))
    return Run(int(tiles), seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path, nargs="+")
    parser.add_argument("--small", type=Path, required=True, help="the slide of the untimed run")
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=PROGRAMS[:2])
    parser.add_argument("--peer", default=sys.executable, help="a Python that has LazySlide")
    args = parser.parse_args()

    for program in args.programs:
        run(program, args.small, args.peer)
    print("slide, program, tiles, s, tiles/s, ratio to the first program, CPU ms a tile, peak MB")
    for slide in args.slides:
        baseline = None
        for program in args.programs:
            tiles, seconds, cpu_seconds, peak_mb = run(program, slide, args.peer)
            rate = tiles / seconds
            baseline = baseline or rate
            speed = f"{seconds:.1f}, {rate:.1f}, {rate / baseline:.2f}"
            cost = f"{1e3 * cpu_seconds / tiles:.2f}, {peak_mb:.0f}"
            print(f"{slide.name}, {program}, {tiles}, {speed}, {cost}", flush=True)


if __name__ == "__main__":
    main()
