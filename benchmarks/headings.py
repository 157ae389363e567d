"""Hierarchical and linear F1 of each detector on each kind of note, as a Markdown table."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from unseen import read_notes

import histonote

MEDSPACY = Path(__file__).with_name("medspacy_sections.py")
TITLES_ONLY = "MTSamples test, titles"


def read(path):
    with path.open(encoding="utf-8") as file:
        return [row for row in map(json.loads, file) if row.get("headings") is not None]


def further_reports(data):
    """Reports that were labelled only after the built-in tagger's training labels were fixed."""
    with (data / "tcga_lung/reports.jsonl").open(encoding="utf-8") as file:
        texts = {row["id"]: row["text"] for row in map(json.loads, file)}
    with Path(__file__).with_name("tagger_reports.jsonl").open(encoding="utf-8") as file:
        rows = list(map(json.loads, file))
    fields = ("start", "end", "level")
    return [
        {"id": row["id"], "text": texts[row["id"]]}
        | {"headings": [dict(zip(fields, span, strict=True)) for span in row["spans"]]}
        for row in rows
    ]


def gold_sets(data):
    mtsamples = read(data / "headings/mtsamples.jsonl")
    return {
        "MTSamples": mtsamples,
        "On one line": [row | {"text": row["text"].replace("\n", " ")} for row in mtsamples],
        "ACI-Bench": read(data / "headings/aci.jsonl"),
        "PriMock57": read(data / "headings/primock.jsonl"),
        "TCGA": read(data / "headings/tcga.jsonl"),
        "Troubles": read(data / "troubles/notes.jsonl"),
        "Further TCGA": further_reports(data),
        "Hospital": read(data / "headings/hospital.jsonl"),
        "Unseen": list(read_notes()),
        TITLES_ONLY: [r for r in read(data / "notes/mtsamples.jsonl") if r["split"] == "test"],
    }


def spans(headings):
    return [(each["start"], each["end"], each["level"]) for each in headings]


def detect(path, detector):
    notes = histonote.sections(path, detector=detector)
    return [[(h.start, h.end, h.level) for h in note.headings] for note in notes]


def detect_with_medspacy(path, python):
    output = subprocess.run([python, MEDSPACY, path], check=True, capture_output=True).stdout
    return [spans(json.loads(line)["headings"]) for line in output.splitlines()]


def f1(found, given):
    return f"{2 * len(found & given) / (len(found) + len(given)):.3f}"


def cell(name, rows, headings):
    found = {(n, *span) for n, each in enumerate(headings) for span in each}
    given = {(n, *span) for n, row in enumerate(rows) for span in spans(row["headings"])}
    if name == TITLES_ONLY:
        return f1({span for span in found if span[-1] == 1}, given)
    return f"{f1(found, given)} / {f1({s[:-1] for s in found}, {s[:-1] for s in given})}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("detectors", nargs="*", default=["builtin", "rules"])
    parser.add_argument("--medspacy", metavar="PYTHON", help="of an environment that has it")
    args = parser.parse_args()
    sets = gold_sets(args.data)
    jobs = {detector: (detect, detector) for detector in args.detectors}
    if args.medspacy:
        jobs["medspaCy"] = (detect_with_medspacy, args.medspacy)
    print("| Detector |", " | ".join(f"{name} ({len(rows)})" for name, rows in sets.items()), "|")
    print("|---" * (1 + len(sets)) + "|")
    texts = [row["text"] for rows in sets.values() for row in rows]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "notes.jsonl")
        path.write_text(
            "".join(json.dumps({"id": n, "text": t}) + "\n" for n, t in enumerate(texts))
        )
        for label, (job, setting) in jobs.items():
            found = iter(job(path, setting))
            cells = [cell(name, rows, [next(found) for _ in rows]) for name, rows in sets.items()]
            print(f"| {label} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
