"""The time of `train` as a ratio to `paper-dsmil`'s, and its peak memory on large bags."""

import argparse
import logging
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import histonote
from histonote.io.bags import Bag, write_bag
from histonote.io.tables import write_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    timing = commands.add_parser("time")
    timing.add_argument("cohort", type=Path)
    timing.add_argument("features", type=Path)
    timing.set_defaults(measure=measure_time)
    memory = commands.add_parser("memory")
    memory.add_argument("--bags", type=int, default=500)
    memory.add_argument("--tiles", type=int, default=10_000)
    memory.add_argument("--width", type=int, default=512)
    memory.add_argument("--epochs", type=int, default=20)
    memory.set_defaults(measure=measure_memory)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        args.measure(args, Path(folder))


def measure_time(args: argparse.Namespace, folder: Path) -> None:
    """Members train together, so one member's time is the whole's, divided by their number."""
    histonote.train(args.cohort, args.features, folder, epochs=1)  # imports, and the page cache
    seconds, members = {}, 0
    for preset in ("paper-dsmil", "default"):
        start, cpu = time.perf_counter(), time.process_time()
        members = histonote.train(args.cohort, args.features, folder, preset=preset).folds
        seconds[preset] = time.perf_counter() - start
        print(f"{preset}: {seconds[preset]:.1f} s, {time.process_time() - cpu:.1f} s of CPU")
    ratio = seconds["default"] / seconds["paper-dsmil"]
    print(f"whole: {ratio:.2f} of paper-dsmil's time; each of {members}: {ratio / members:.2f}")


def measure_memory(args: argparse.Namespace, folder: Path) -> None:
    """Synthetic bags: hard links to ten files, which spares the disk and not the reader."""
    rng, rows = np.random.default_rng(0), []
    for number in range(args.bags):
        path, luad = folder / "bags" / f"s{number}.h5", number % 2
        if number < 10:
            tiles = rng.standard_normal((args.tiles, args.width), np.float32)
            tiles[: args.tiles // 20, luad::8] += 1
            write_bag(path, Bag(tiles), {})
        else:
            os.link(path.with_stem(f"s{number % 10}"), path)
        rows.append([f"s{number}", f"p{number}", luad, 1 - luad])
    write_table(folder / "cohort.csv", ["slide_id", "patient_id", "luad", "lusc"], rows)
    arguments = f"train cohort.csv --features bags -o model --epochs {args.epochs}".split()
    subprocess.run([sys.executable, "-m", "histonote", *arguments], cwd=folder, check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{args.bags} bags of {args.tiles} by {args.width}: peak memory "
        f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB, {usage.ru_utime + usage.ru_stime:.0f} CPU seconds"
    )


if __name__ == "__main__":
    main()
