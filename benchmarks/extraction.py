"""The whole `extract` command on each slide, from start to exit: tiles a second and peak memory.

With --peer, LazySlide does the same work with the same ResNet-18. Each program first runs untimed
on a small slide, so that it has compiled and cached what it needs.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

PEER_SCRIPT = Path(__file__).with_name("lazyslide_extract.py")


class Run(NamedTuple):
    tiles: int
    seconds: float
    peak_mb: float
    """Of the largest process."""


def timed(*command: object) -> tuple[str, float, float]:
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(process.args)}")
    return output, time.perf_counter() - start, usage.ru_maxrss / 1024


def histonote(precision: str, slide: Path, folder: Path) -> Run:
    command = sys.executable, "-m", "histonote", "extract", slide, "-o", folder
    _, seconds, peak_mb = timed(*command, "--precision", precision)
    with (folder / "status.csv").open(newline="", encoding="utf-8") as file:
        return Run(int(next(csv.DictReader(file))["tiles"]), seconds, peak_mb)


def lazyslide(python: Path, slide: Path, folder: Path) -> Run:
    output, seconds, peak_mb = timed(python, PEER_SCRIPT, slide, folder / "store.zarr")
    return Run(int(output.split()[-1]), seconds, peak_mb)


def afresh(program: Callable[[Path, Path], Run], slide: Path) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        return program(slide, Path(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path, nargs="+")
    parser.add_argument("--small", type=Path, required=True, help="the slide of the untimed run")
    parser.add_argument("--peer", type=Path, help="the Python of an environment with LazySlide")
    parser.add_argument("--precisions", nargs="*", default=["fast", "exact"])
    args = parser.parse_args()
    programs = {"LazySlide": partial(lazyslide, args.peer)} if args.peer else {}
    programs |= {precision: partial(histonote, precision) for precision in args.precisions}

    for program in programs.values():
        afresh(program, args.small)
    baseline = None
    print("slide, program, tiles, seconds, tiles a second, ratio to the first row, peak MB")
    for slide in args.slides:
        for name, program in programs.items():
            run = afresh(program, slide)
            rate = run.tiles / run.seconds
            baseline = baseline or rate
            figures = f"{run.seconds:.1f}, {rate:.1f}, {rate / baseline:.2f}, {run.peak_mb:.0f}"
            print(f"{slide.name}, {name}, {run.tiles}, {figures}", flush=True)


if __name__ == "__main__":
    main()
