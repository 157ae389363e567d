"""The whole `extract` command on each slide, from start to exit: tiles a second and peak memory.

`fast` and `exact` are the precisions of the default ResNet-18, and `lazyslide` does the same work
with the same network. `reading` has an encoder that costs nothing, and so shows all the rest.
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

PROGRAMS = ("lazyslide", "fast", "exact", "reading")
# 512 features, like the ResNet's, so that the bags are as large.
FREE_ENCODER = """<ir_version: 9, opset_import: ["" : 17]>
free (uint8[n, 224, 224, 3] tiles) => (float[n, 512] features)
<int64[1] start = {0}, int64[1] end = {512}, int64[1] axis = {1}> {
    flat = Flatten(tiles)
    some = Slice(flat, start, end, axis)
    features = Cast<to = 1>(some)
}"""


class Run(NamedTuple):
    tiles: int
    seconds: float
    cpu_seconds: float
    peak_mb: float
    """Of the largest process."""


def command(program: str, slide: Path, folder: Path, peer: Path) -> list[object]:
    if program == "lazyslide":
        return [peer, Path(__file__).with_name("lazyslide_extract.py"), slide, folder / "a.zarr"]
    extract = [sys.executable, "-m", "histonote", "extract", slide, "-o", folder]
    if program != "reading":
        return [*extract, "--precision", program]
    import onnx.parser

    onnx.save(onnx.parser.parse_model(FREE_ENCODER), folder / "free.onnx")
    return [*extract, "--precision", "exact", "--encoder", folder / "free.onnx"]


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
                tiles = next(csv.DictReader(file))["tiles"]
    return Run(int(tiles), seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path, nargs="+")
    parser.add_argument("--small", type=Path, required=True, help="the slide of the untimed run")
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=PROGRAMS[:3])
    parser.add_argument("--peer", default=sys.executable, help="a Python that has LazySlide")
    args = parser.parse_args()

    for program in args.programs:
        run(program, args.small, args.peer)
    baseline = None
    print("slide, program, tiles, s, tiles/s, ratio to the first row, CPU ms a tile, peak MB")
    for slide in args.slides:
        for program in args.programs:
            tiles, seconds, cpu_seconds, peak_mb = run(program, slide, args.peer)
            rate = tiles / seconds
            baseline = baseline or rate
            speed = f"{seconds:.1f}, {rate:.1f}, {rate / baseline:.2f}"
            cost = f"{1e3 * cpu_seconds / tiles:.2f}, {peak_mb:.0f}"
            print(f"{slide.name}, {program}, {tiles}, {speed}, {cost}", flush=True)


if __name__ == "__main__":
    main()
