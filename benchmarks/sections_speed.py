"""Whole `histonote sections` commands beside medspaCy's sectionizer, on the same notes.

The corpus is the public notes and reports outside the test split, shuffled and repeated.
"""

import argparse
import itertools
import json
import random
import sys
import tempfile
from pathlib import Path

from sections_memory import measure

SOURCES = ("notes/mtsamples", "notes/aci", "notes/primock", "tcga_lung/reports")


def write_corpus(data, path, count):
    texts = []
    for source in SOURCES:
        with (data / f"{source}.jsonl").open(encoding="utf-8") as file:
            texts += [row["text"] for row in map(json.loads, file) if row["split"] != "test"]
    random.Random(0).shuffle(texts)
    with path.open("w") as file:
        for number, text in zip(range(count), itertools.cycle(texts)):
            file.write(json.dumps({"id": str(number), "text": text}) + "\n")
    print(f"{count:,} notes, {len(texts):,} different, {path.stat().st_size / 1e6:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("medspacy", metavar="PYTHON", help="of an environment that has medspaCy")
    parser.add_argument("--notes", type=int, default=10_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "notes.jsonl")
        write_corpus(args.data, path, args.notes)
        ours = [sys.executable, "-m", "histonote", "sections", path, "--format", "jsonl"]
        commands = {
            "medspaCy": [args.medspacy, Path(__file__).with_name("medspacy_sections.py"), path],
            "rules": [*ours, "--detector", "rules"],
            "rules, one process": [*ours, "--detector", "rules", "--workers", "1"],
            "builtin": ours,
            "builtin, one process": [*ours, "--workers", "1"],
        }
        runs = {}
        for name, command in commands.items():
            run = runs[name] = measure(command, args.notes)
            speed = runs["medspaCy"].seconds / run.seconds
            print(f"{name:22}{run.seconds:6.1f} s {speed:5.1f} times {max(run.megabytes):5.0f} MB")


if __name__ == "__main__":
    main()
