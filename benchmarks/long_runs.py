"""The default encoder's bags after a kill, on Dask and with other threads, beside a plain run's."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def bags(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.glob("*.h5")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", nargs="+", help="two or more")
    parser.add_argument("--precision", default="fast")
    arguments = parser.parse_args()
    options = ["--slide-mpp", "0.5", "--precision", arguments.precision]

    def start(output: Path, *more: str, order: int = 1) -> subprocess.Popen:
        command = [sys.executable, "-m", "histonote", "extract", *arguments.slides[::order]]
        return subprocess.Popen(
            [*command, "-o", output, *options, *more], stderr=subprocess.DEVNULL
        )

    with tempfile.TemporaryDirectory() as name:
        plain, killed, threads, dask = (Path(name, each) for each in "abcd")
        start(plain).wait()
        process = start(killed)
        while process.poll() is None and not bags(killed):
            time.sleep(0.01)
        process.kill()
        process.wait()
        print(f"killed with {len(bags(killed))} of {len(bags(plain))} bags written")
        start(killed).wait()
        start(threads, "--threads", "3", order=-1).wait()
        start(dask, "--scheduler", "local").wait()
        runs = {"killed and run again": killed, "3 threads, in reverse": threads, "Dask": dask}
        for label, folder in runs.items():
            same = sum(bags(folder).get(bag) == data for bag, data in bags(plain).items())
            print(f"{label}: {same} of {len(bags(plain))} files are identical, byte for byte")


if __name__ == "__main__":
    main()
