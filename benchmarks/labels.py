"""How often `label` is right on the public reports and snippets, with each heading detector."""

import argparse
import json
import tempfile
from pathlib import Path

from histonote.reports.evidence import parse_evidence_line
from histonote.reports.labels import label
from histonote.scheme import Label

PROJECTS = {"LUAD": "luad", "LUSC": "lusc"}


def rows(path):
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def labels_of(path, detector):
    with tempfile.TemporaryDirectory() as folder:
        result = label(path, Path(folder, "labels.csv"), detector=detector)
        lines = result.evidence.read_bytes().splitlines()
        reports = (parse_evidence_line(line, result.evidence) for line in lines)
        return {each.id: each.reading.labels for each in reports}


def share(name, outcomes):
    print(f"  {name:38}{sum(outcomes):4} of {len(outcomes):3}  {sum(outcomes) / len(outcomes):.1%}")


def score_cells(name, found, answers):
    """A report is right if every scored cell is. Predominant counts as present."""
    share(name, [is_right(found[row["id"]], row["labels"]) for row in answers])


def is_right(found, answer):
    return all(
        found.get(name, Label.UNKNOWN).target == (-1 if cell is None else cell)
        for name, cell in answer.items()
    )


def score_subtypes(name, found, reports):
    pairs = [
        ([each for each in PROJECTS.values() if found[row["id"]].get(each)], row["project"])
        for row in reports
    ]
    share(f"{name}: one of LUAD and LUSC", [len(named) == 1 for named, _ in pairs])
    agreed = [named == [PROJECTS[project]] for named, project in pairs if len(named) == 1]
    share("  of those, as `project`", agreed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    reports, snippets = data / "tcga_lung/reports.jsonl", data / "troubles/reports.jsonl"
    for detector in ("builtin", "rules"):
        print(detector)
        found, known = labels_of(reports, detector), rows(reports)
        score_subtypes("all reports", found, known)
        score_subtypes("test split", found, [row for row in known if row["split"] == "test"])
        score_cells("every cell right", found, rows(data / "tcga_lung/report_labels.jsonl"))
        score_cells("every cell right, snippets", labels_of(snippets, detector), rows(snippets))


if __name__ == "__main__":
    main()
