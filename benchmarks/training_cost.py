"""What `train` costs: each kind of target beside the nested labels, and memory as cohorts grow."""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import histonote
from histonote.io.bags import Bag, write_bag

JOBS = {
    "nested labels": {},
    "binary": {"target": "sex"},
    "classes": {"target": "decade:classes"},
    "number": {"target": "age"},
    "survival": {"survival": "os_days,os_event"},
    "paper-dsmil": {"preset": "paper-dsmil"},
}


def measure_time(args: argparse.Namespace, folder: Path) -> None:
    """One repeat of each, on the same TCGA lung slides."""
    table = pd.read_csv(args.data / "tcga_lung/cohort.csv").drop(columns="split")
    table = table.merge(pd.read_csv(args.data / "tcga_clinical/lung.csv"))
    table = table.dropna(subset=["age", "sex", "os_days", "os_event"])
    table["decade"] = table.age.clip(50, 79) // 10
    bags, seconds = args.data / "tcga_lung/bags", {}
    histonote.train(table, bags, folder, epochs=1)  # imports, and the page cache
    for name, options in JOBS.items():
        start = time.process_time()
        histonote.train(table, bags, folder, repeats=1, **options)
        seconds[name] = time.process_time() - start
        ratio = seconds[name] / seconds["nested labels"]
        print(f"{name:<14} {seconds[name]:5.1f} CPU s, {ratio:.2f} of the labels'", flush=True)


def measure_memory(args: argparse.Namespace, folder: Path) -> None:
    """Synthetic bags: hard links to ten files, which spares the disk and not the reader."""
    rng = np.random.default_rng(0)
    for number in range(10 * args.bags):
        path = folder / "bags" / f"s{number}.h5"
        if number < 10:
            write_bag(path, Bag(rng.standard_normal((args.tiles, args.width), np.float32)), {})
        else:
            os.link(path.with_stem(f"s{number % 10}"), path)
    for count in (args.bags, 10 * args.bags):
        columns = {"days": rng.integers(3000, size=count), "died": rng.integers(2, size=count)}
        table = pd.DataFrame({"slide_id": [f"s{n}" for n in range(count)], **columns})
        table.to_csv(folder / "cohort.csv", index=False)
        command = (
            "train cohort.csv --features bags -o m --survival days,died --repeats 1 --epochs 1"
        )
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(
            [sys.executable, "-m", "histonote", *command.split()], cwd=folder, **quiet
        ) as child:
            _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        print(
            f"{count} bags of {args.tiles} by {args.width}: {usage.ru_maxrss / 1024:.0f} MB at most"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    timing = commands.add_parser("time")
    timing.add_argument("data", type=Path, help="the folder of public data")
    timing.set_defaults(measure=measure_time)
    memory = commands.add_parser("memory")
    memory.add_argument("--bags", type=int, default=200)
    memory.add_argument("--tiles", type=int, default=1000)
    memory.add_argument("--width", type=int, default=256)
    memory.set_defaults(measure=measure_memory)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary:
        arguments.measure(arguments, Path(temporary))
