"""Peak memory of `histonote sections`, all its processes together, over a million short notes."""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil


class Run(NamedTuple):
    seconds: float
    megabytes: list[float]
    """Resident memory, summed over the processes, twice a second."""


def measure(command, lines):
    """Run a command that must print so many `lines`."""
    with tempfile.TemporaryFile() as output:
        started, samples = time.perf_counter(), []
        process = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                samples.append(sum(each.memory_info().rss for each in family) / 1e6)
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.5)
        seconds = time.perf_counter() - started
        output.seek(0)
        if process.returncode or sum(1 for _ in output) != lines:
            raise SystemExit(f"failed: {command}")
    return Run(seconds, samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--notes", type=int, default=1_000_000)
    parser.add_argument("--detector", default="builtin")
    parser.add_argument("--workers", default="3", help="as many as a large machine starts")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "notes.csv")
        with path.open("w", newline="") as file:
            # Each note has a heading of its own, which a cache without a bound would collect.
            file.write("id,text\n")
            file.writelines(f'{n},"EXAM {n}:\nWell."\n' for n in range(args.notes))
        command = [sys.executable, "-m", "histonote", "sections", path, "--format", "jsonl"]
        run = measure(
            [*command, "--detector", args.detector, "--workers", args.workers], args.notes
        )
    early = max(run.megabytes[: len(run.megabytes) // 10 + 1])
    print(f"{args.notes:,} notes: {max(run.megabytes):.0f} MB; in the first tenth, {early:.0f} MB")


if __name__ == "__main__":
    main()
