"""Categories and kinds on data for measuring only: python benchmarks/categories.py $DATA."""

import argparse
import csv
from pathlib import Path

import pandas

import histonote
from histonote.notes.vocabulary import load_vocabulary

FIELDS = ("indication", "comparison", "findings", "impression")


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def category(title):
    """As a title between two others. One that is not found has none."""
    text = f"Diet:\nAs before.\n\n{title[0].upper()}{title[1:]}:\nAs before.\n\nComment:\nNone."
    return next((h.category for h in histonote.find_headings(text) if 9 < h.start < 30), None)


def share_kept(texts, **options):
    frame = pandas.DataFrame({"id": range(len(texts)), "text": texts})
    kept = histonote.sections(frame, workers=1, **options).to_frame()["text"]
    return kept.str.len().sum() / sum(map(len, texts))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data

    rows = read(data / "notes/sectag_titles.csv")
    vocabulary = load_vocabulary()
    ways = {
        "as a title": lambda title: vocabulary.categorise(title)[0].category,
        "found in a note first": category,
    }
    for name, way in ways.items():
        right = sum(way(row["title"]) in row["acceptable_categories"].split("|") for row in rows)
        print(f"SecTag, {len(rows)} titles, {name}: {right / len(rows):.1%} acceptable")

    rows = read(data / "notes/openi.csv")
    layouts = {
        "with headings": lambda row: "\n".join(f"{f.upper()}: {row[f]}" for f in FIELDS if row[f]),
        "findings and impression, no headings": lambda row: (
            f"{row['findings']} {row['impression']}"
        ),
    }
    for name, layout in layouts.items():
        share = share_kept(list(map(layout, rows)), keep="radiology")
        print(f"Open-i, {len(rows)} reports, {name}: --keep radiology keeps {share:.1%}")

    others = ("notes/aci", "notes/primock", "notes/ctakes", "tcga_organs/reports")
    for name in others:
        notes = list(histonote.sections(data / f"{name}.jsonl", workers=1))
        kinds = pandas.Series([note.kind or "unknown" for note in notes]).value_counts()
        print(f"{name}: {kinds.to_dict()}")


if __name__ == "__main__":
    main()
