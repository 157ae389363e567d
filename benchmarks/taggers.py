"""Does a TocBERT that the rules taught beat them? python benchmarks/taggers.py $DATA FOLDER.

Both presets train on the rules' labels of the same public notes, for about 90 CPU minutes. They
are scored on notes that were used neither for them nor to write the rules. Finished taggers in
FOLDER are used again, and unfinished ones resumed.
"""

import argparse
import json
import time
from pathlib import Path

from headings import cell, gold_sets

from histonote import train_tagger
from histonote.notes.detect import load_detector
from histonote.notes.tagger import trained

SOURCES = ("notes/mtsamples", "tcga_lung/reports", "notes/aci", "notes/primock")
SETTINGS = {"encoder": "google-bert/bert-base-cased"}
PRESETS = {
    "paper": {"frozen_layers": 9, "batch_size": 2, "learning_rate": 2e-4, "max_steps": 2600},
    "default": {"max_steps": 2400},
}
SCORED = ("Unseen", "Hospital", "Further TCGA")


def read(path):
    with path.open(encoding="utf-8") as file:
        return list(map(json.loads, file))


def write_corpus(data, path):
    scored = [*data.glob("headings/*.jsonl"), Path(__file__).with_name("tagger_reports.jsonl")]
    held_out = {row["id"] for each in scored for row in read(each)}
    rows = [
        {"id": row["id"], "text": row["text"]}
        for name in SOURCES
        for row in read(data / f"{name}.jsonl")
        if row.get("split") != "test" and row["id"] not in held_out
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def report(label, tag, sets):
    started = time.process_time()
    found = {name: tag([row["text"] for row in rows]) for name, rows in sets.items()}
    seconds = time.process_time() - started
    cells = [cell(name, rows, found[name]) for name, rows in sets.items()]
    cells.append(cell("", sum(sets.values(), []), sum(found.values(), [])))  # noqa: RUF017
    print(f"| {label} |", " | ".join(cells), f"| {seconds:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("presets", nargs="*", default=PRESETS)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    write_corpus(args.data, corpus := args.folder / "corpus.jsonl")
    sets = {name: rows for name, rows in gold_sets(args.data).items() if name in SCORED}
    print("| Detector |", " | ".join(sets), "| All | CPU seconds |")
    rules = load_detector("rules")
    report("rules", lambda t: [[(h.start, h.end, h.level) for h in n] for n in rules(t)], sets)
    for preset in args.presets:
        if not (args.folder / preset / trained.TAGGER_FILE).exists():
            train_tagger(corpus, args.folder / preset, preset=preset, **SETTINGS, **PRESETS[preset])
        for name, int8 in (("int8", True), ("float32", False)):
            report(f"{preset}, {name}", trained.load(args.folder / preset, int8), sets)


if __name__ == "__main__":
    main()
