"""Rebuild the built-in tagger from a data folder: python tools/build_tagger.py $DATA.

The notes of DATA/headings and every `test` row are left out, so that they can measure it.
"""

import argparse
import json
import re
from pathlib import Path

import torch

from histonote.cli.terminal import reporting
from histonote.notes.detect import load_detector
from histonote.notes.headings import Span
from histonote.notes.tagger.augment import END, OPEN, Example, augment, mark, unmark, with_noise
from histonote.notes.tagger.builtin import WEIGHTS
from histonote.notes.tagger.builtin_training import Networks, fit, save
from histonote.notes.tagger.corpus import with_subtitles
from histonote.notes.tagger.made_up import Writer

RULES = load_detector("rules")
LABELS = Path(__file__).with_name("tagger_labels.jsonl")
MTSAMPLES, WRITTEN = "notes/mtsamples.jsonl", Path(__file__).with_name("written_notes.txt")
# The share of the training notes that each source gives. The rest come from the grammar.
SHARES = {
    MTSAMPLES: 0.17,
    "tcga_lung/reports.jsonl": 0.14,
    "notes/aci.jsonl": 0.05,
    "notes/primock.jsonl": 0.03,
    "notes/ccda.jsonl": 0.005,
    WRITTEN: 0.27,
}
AS_WRITTEN, MAX_CHARS = 0.45, 5000


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def read_written():
    marks = str.maketrans("\xab\u2039\xbb\u203a", OPEN + END + END)
    _, *notes = WRITTEN.read_text("utf-8").translate(marks).split("\n@@@@\n")
    return [Example(*unmark(note)) for note in notes]


def read_source(data, name):
    if name == WRITTEN:
        return read_written()
    labels = {row["id"]: row["spans"] for row in read_rows(LABELS)}
    held_out = {row["id"] for path in data.glob("headings/*.jsonl") for row in read_rows(path)}
    examples = []
    for row in read_rows(data / name):
        if row.get("split") == "test" or row["id"] in held_out:
            continue
        own = [(each["start"], each["end"], each["level"]) for each in row.get("headings") or []]
        spans = tuple(Span(*each) for each in labels.get(row["id"], own))
        if spans and name == MTSAMPLES:  # its own headings are titles only
            spans = with_subtitles(spans, RULES([row["text"]])[0])
        if spans or row["id"] in labels:
            examples.append(Example(row["text"], spans))
    return examples


def cropped(example, rng):
    start = max(0, rng.randint(-MAX_CHARS // 2, max(0, len(example.text) - MAX_CHARS)))
    if len(example.text) <= MAX_CHARS:
        return example
    start = example.text.find(" ", start) + 1 if start else 0
    end = start + MAX_CHARS
    inside = (Span(a - start, b - start, n) for a, b, n in example.headings if start <= a < b < end)
    return Example(example.text[start:end], tuple(inside))


def varied(example, others, rng):
    """Without some of its sections and with a few of another note's, so that few notes go far."""
    own = [each for each in sections(example) if rng.random() < 0.8] or sections(example)
    if rng.random() < 0.3:
        other = sections(rng.choice(others))
        at, start = rng.randint(1, len(own)), rng.randrange(len(other))
        own[at:at] = other[start : start + rng.randint(1, 3)]
    return Example(*unmark(with_noise("".join(own), 0.5, rng)))


def sections(example):
    """Marked, and cut before each line that has a title."""
    return re.split(f"(?=\n+[^\n{OPEN}]{{0,8}}{OPEN[0]})(?<!\n)", mark(*example[:2]))


def training_notes(sources):
    """Return a function that draws one note."""
    writer = Writer(sources[MTSAMPLES] + sources[WRITTEN])

    def draw(rng):
        [name] = rng.choices([*SHARES, None], [*SHARES.values(), 1 - sum(SHARES.values())])
        if name is None:
            return writer(rng)
        if name == WRITTEN and rng.random() < 0.8:
            return varied(rng.choice(sources[name]), sources[name], rng)
        example = cropped(rng.choice(sources[name]), rng)
        return example if rng.random() < AS_WRITTEN else augment(example, rng)

    return draw


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=WEIGHTS, help="a folder")
    parser.add_argument("--steps", type=int, default=22_000)
    args = parser.parse_args()
    draw = training_notes({name: read_source(args.data, name) for name in SHARES})
    torch.manual_seed(0)
    networks = Networks()
    with reporting() as progress:
        fit(networks, draw, args.steps, progress=progress)
    save(networks, args.output)


if __name__ == "__main__":
    main()
