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


def share_kept(texts, **options):
    frame = pandas.DataFrame({"id": range(len(texts)), "text": texts})
    kept = histonote.sections(frame, workers=1, **options).to_frame()["text"]
    return kept.str.len().sum() / sum(map(len, texts))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data

    rows, vocabulary = read(data / "notes/sectag_titles.csv"), load_vocabulary()
    found = [vocabulary.categorise(row["title"])[0].category for row in rows]
    acceptable = [row["acceptable_categories"].split("|") for row in rows]
    right = sum(each in allowed for each, allowed in zip(found, acceptable, strict=True))
    print(
        f"SecTag, {len(rows)} titles: {right / len(rows):.1%} acceptable, {found.count(None)} other"
    )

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
