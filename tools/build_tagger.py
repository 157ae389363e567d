"""Rebuild the built-in tagger from a data folder: python tools/build_tagger.py $DATA.

The notes of DATA/headings and every `test` row are left out, so that they can measure it.
"""

import argparse
import json
from pathlib import Path

from histonote.cli.terminal import reporting
from histonote.io.storage import atomic_path
from histonote.notes.detect import load_detector
from histonote.notes.headings import Span
from histonote.notes.tagger.augment import Example
from histonote.notes.tagger.builtin import WEIGHTS
from histonote.notes.tagger.builtin_training import fit, to_onnx
from histonote.notes.tagger.corpus import with_subtitles

RULES = load_detector("rules")
LABELS = Path(__file__).with_name("tagger_labels.jsonl")
# How much of the training each source gets.
SHARES = {
    "notes/mtsamples.jsonl": 0.50,
    "tcga_lung/reports.jsonl": 0.24,
    "notes/aci.jsonl": 0.15,
    "notes/primock.jsonl": 0.08,
    "notes/ccda.jsonl": 0.03,
}


def read_rows(path: Path) -> list[dict]:
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def read_source(data: Path, name: str) -> list[Example]:
    labels = {row["id"]: row["spans"] for row in read_rows(LABELS)}
    held_out = {row["id"] for path in data.glob("headings/*.jsonl") for row in read_rows(path)}
    examples = []
    for row in read_rows(data / name):
        if row.get("split") == "test" or row["id"] in held_out:
            continue
        own = [(each["start"], each["end"], each["level"]) for each in row.get("headings") or []]
        spans = tuple(Span(*each) for each in labels.get(row["id"], own))
        if spans and "mtsamples" in name:  # its own headings are titles only
            spans = with_subtitles(spans, RULES([row["text"]])[0])
        if spans or row["id"] in labels:
            examples.append(Example(row["text"], spans))
    return examples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=WEIGHTS)
    parser.add_argument("--steps", type=int, default=3500)
    args = parser.parse_args()
    examples, weights = [], []
    for name, share in SHARES.items():
        source = read_source(args.data, name)
        examples += source
        weights += [share / len(source)] * len(source)
    with reporting() as progress, atomic_path(args.output) as temporary:
        temporary.write_bytes(to_onnx(fit(examples, weights, args.steps, progress=progress)))


if __name__ == "__main__":
    main()
