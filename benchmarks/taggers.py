"""What layout and re-laid notes add to TocBERT: python benchmarks/taggers.py $DATA FOLDER small.

Every variant learns from the built-in tagger's notes and labels, for the same few steps. Finished
taggers in FOLDER are used again.
"""

import argparse
import json
import random
import sys
from pathlib import Path

from histonote.notes.headings import Span
from histonote.notes.scoring import evaluate_tagger
from histonote.notes.tagger.bert_training import train_tagger

sys.path.insert(0, str(Path(__file__).parents[1] / "tools"))
from build_tagger import SHARES, read_rows, read_source

MINILM, BERT = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-cased"
VARIANTS = {
    "published": {"preset": "paper"},
    "layout": {"preset": "paper", "layout": True},
    "default": {"preset": "default"},
}
# Each experiment: its settings, which of the longer notes it scores (every nth), and its variants.
EXPERIMENTS = {
    "builtin": ({}, 1, ()),
    "small": (
        {"encoder": MINILM, "max_steps": 1000, "batch_size": 4, "learning_rate": 3e-4},
        3,
        ("published", "layout", "default"),
    ),
    "base": (
        {"encoder": BERT, "max_steps": 70, "batch_size": 2, "learning_rate": 1e-4},
        9,
        ("published", "default"),
    ),
}


def write_rows(path: Path, rows: list[dict]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def write_corpus(data: Path, path: Path) -> None:
    rng, rows = random.Random(0), []
    for name, share in SHARES.items():
        for example in rng.choices(read_source(data, name), k=round(1000 * share)):
            headings = [span._asdict() for span in example.headings]
            rows.append({"id": len(rows), "text": example.text, "headings": headings})
    write_rows(path, rows)


def gold_sets(data: Path, every: int) -> dict[str, list[dict]]:
    sets = {
        name: read_rows(data / "headings" / f"{name}.jsonl")[::every]
        for name in ("mtsamples", "aci", "tcga")
    }
    sets["flattened"] = [
        row | {"text": row["text"].replace("\n", " ")} for row in sets["mtsamples"]
    ]
    sets["primock"] = read_rows(data / "headings" / "primock.jsonl")
    sets["troubles"] = read_rows(data / "troubles" / "notes.jsonl")
    return sets


def further_reports(data: Path) -> list[dict]:
    """Reports that were labelled only after the built-in tagger's training labels were fixed."""
    texts = {row["id"]: row["text"] for row in read_rows(data / "tcga_lung" / "reports.jsonl")}
    return [
        row | {"text": texts[row["id"]], "headings": [Span(*s)._asdict() for s in row["spans"]]}
        for row in read_rows(Path(__file__).with_name("tagger_reports.jsonl"))
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    args = parser.parse_args()
    settings, every, variants = EXPERIMENTS[args.experiment]
    args.folder.mkdir(parents=True, exist_ok=True)
    sets = gold_sets(args.data, every)
    if not variants:
        sets["further"] = further_reports(args.data)
    elif not (corpus := args.folder / "corpus.jsonl").exists():
        write_corpus(args.data, corpus)
    print("Hierarchical F1 (linear F1, ms a note)")
    for variant in ("rules", "builtin", *variants):
        detector = args.folder / f"{args.experiment}-{variant}" if variant in variants else variant
        if variant in variants and not (detector / "tagger.safetensors").exists():
            train_tagger(corpus, detector, window_tokens=128, **settings, **VARIANTS[variant])
        for name, rows in sets.items():
            gold = write_rows(args.folder / "gold.jsonl", rows)
            scores = evaluate_tagger(gold, detector=detector, all_levels=True)
            print(
                f"{variant:10} {name:10} {len(rows):3} notes {scores.hierarchical.f1:.3f} "
                f"({scores.linear.f1:.3f}, {1000 * scores.seconds_per_note:.1f})",
                flush=True,
            )


if __name__ == "__main__":
    main()
