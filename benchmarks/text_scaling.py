"""CPU time and peak memory of `sections`, `titles` and `label`, at ten times the usual size."""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SIZES = {"Usual": (1, 1), "Ten times as many": (10, 1), "Ten times as long": (1, 10)}


def write_notes(path, texts, count, joined):
    stream = itertools.cycle(texts)
    with path.open("w") as file:
        for number in range(count):
            text = "\n\n".join(itertools.islice(stream, joined))
            file.write(json.dumps({"id": number, "text": text}) + "\n")


def cost(*arguments):
    command = [sys.executable, "-m", "histonote", *arguments, "--workers", "1"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1000:.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--notes", type=int, default=100, help="the usual number")
    args = parser.parse_args()
    with (args.data / "tcga_lung/reports.jsonl").open(encoding="utf-8") as file:
        texts = [row["text"] for row in map(json.loads, file) if row["split"] != "test"]
    print("| Reports | `sections` | `titles` | `label` |\n|---|---|---|---|")
    for name, (more, longer) in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "notes.jsonl")
            write_notes(path, texts[: args.notes], more * args.notes, longer)
            cells = [
                cost(command, path, "-o", Path(folder, f"{command}.csv"))
                for command in ("sections", "titles", "label")
            ]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
