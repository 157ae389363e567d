"""How often `label` is right: on TCGA's reports against its registry, and on made-up ones."""

import argparse
import csv
import json
import tempfile
from pathlib import Path

from histonote.reports.evidence import Reading, parse_evidence_line
from histonote.reports.labels import label
from histonote.scheme import Label

LUNG = {"LUAD": "luad", "LUSC": "lusc"}
KIDNEY = {"KIRC": "clear_cell", "KIRP": "papillary", "KICH": "chromophobe"}
BREAST = {"8500/3": "ductal", "8520/3": "lobular"}
FITS = {"present": (1, 2), "predominant": (2,), "absent": (0,), "not_present": (0, -1)}
FIELDS = {"pT": "pt", "pN": "pn", "lvi": "lymphovascular_invasion", "margin": "margins"}
REFUSED = Reading({}, ())


def rows(path, split=None):
    with path.open(encoding="utf-8") as file:
        return [row for row in map(json.loads, file) if split in (None, row.get("split"))]


def read(reports, scheme="lung"):
    """Each report with its reading. `label` is given the text alone."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "reports.jsonl")
        texts = ({"id": at, "text": row["text"]} for at, row in enumerate(reports))
        path.write_text("".join(json.dumps(each) + "\n" for each in texts))
        evidence = label(path, Path(folder, "labels.csv"), scheme=scheme, workers=1).evidence
        found = [parse_evidence_line(line, evidence) for line in evidence.read_bytes().splitlines()]
    readings = {int(each.id): each.reading for each in found}
    return [(row, readings.get(at, REFUSED)) for at, row in enumerate(reports)]


def share(name, outcomes):
    print(f"  {name:44}{sum(outcomes):4} of {len(outcomes):3}  {sum(outcomes) / len(outcomes):.1%}")


def agreement(name, pairs):
    """Of the reports whose true value is known: how many give one, and how many of those agree."""
    known = [(truth, given) for truth, given in pairs if truth]
    share(f"{name}: given", [bool(given) for _, given in known])
    share("  agreeing", [truth == given for truth, given in known if given])


def field(reading, name):
    return str(reading.fields[name].value) if name in reading.fields else ""


def subtype(reading, names):
    present = [name for name in names.values() if reading.labels.get(name)]
    return present[0] if len(present) == 1 else ""


def group(category):
    """T2 for T2a, and nothing for TX."""
    return category[:2] if category[1:2].isdigit() else ""


def score_lung(data, split, registry):
    found = read(rows(data / "tcga_lung/reports.jsonl", split))
    agreement("subtype", [(LUNG[row["project"]], subtype(each, LUNG)) for row, each in found])
    sides = {"L-": "left", "R-": "right"}
    lobes = [(registry[row["id"]]["lobe"], each) for row, each in found]
    agreement("side", [(sides.get(lobe[:2]), field(each, "laterality")) for lobe, each in lobes])
    agreement(
        "lobe",
        [(lobe[:2] in sides and lobe[2:].lower(), field(each, "lobe")) for lobe, each in lobes],
    )
    share("called another organ", [each.other_organ for _, each in found])


def score_organs(data, split, registry):
    reports = rows(data / "tcga_organs/reports.jsonl", split)
    found = read(reports)
    others = [each for row, each in found if row["project"] not in LUNG]
    share(
        "other organs with luad or lusc present",
        [any(map(each.labels.get, LUNG.values())) for each in others],
    )
    share("other organs called so", [each.other_organ for each in others])
    for name in ("pT", "pN"):
        agreement(
            name,
            [(group(row.get(name) or ""), group(field(each, name.lower()))) for row, each in found],
        )
    breast = read([row for row in reports if row["project"] == "BRCA"], "breast")
    known = [(registry[row["id"]], each) for row, each in breast if row["id"] in registry]
    agreement(
        "breast type",
        [(BREAST.get(row["icd_o_3_histology"]), subtype(each, BREAST)) for row, each in known],
    )
    values = {"Positive": "1", "Negative": "0"}
    receptors = (
        (row[name], field(each, name)) for row, each in known for name in ("er", "pr", "her2")
    )
    agreement("ER, PR and HER2", [(values.get(truth), given) for truth, given in receptors])


def score_kidney(data, split, registry):
    found = read(rows(data / "tcga_kidney/reports.jsonl", split), "kidney")
    agreement("subtype", [(KIDNEY[row["project"]], subtype(each, KIDNEY)) for row, each in found])
    agreement(
        "grade",
        [(registry[row["id"]]["grade"].strip("GX"), field(each, "grade")) for row, each in found],
    )


def score_cells(name, answers):
    """A report is right if every scored cell is. Predominant counts as present."""

    def is_right(reading, cells):
        found = {key: reading.labels.get(key, Label.UNKNOWN).target for key in cells}
        return found == {key: -1 if cell is None else cell for key, cell in cells.items()}

    share(name, [is_right(each, row["labels"]) for row, each in read(answers)])


def score_modern(data):
    found = read(
        [row for row in rows(data / "troubles/modern_reports.jsonl") if row["language"] == "en"]
    )
    share(
        "modern reports: every label right",
        [
            all(each.labels.get(name, -1) in FITS[word] for name, word in row["expect"].items())
            for row, each in found
        ],
    )
    outcomes = []
    for row, each in found:
        stated = {FIELDS.get(name, name): value for name, value in row["fields"].items()}
        stated |= {f"{name}_percent": value for name, value in stated.pop("percent", {}).items()}
        for name, value in stated.items():
            truth = str(int(value) if isinstance(value, bool) else value)
            outcomes.append(
                field(each, name)
                == (truth.lstrip("ypG") if name in ("pt", "pn", "grade") else truth)
            )
    share("  stated fields right", outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=("test", "dev", "all"), default="test")
    args = parser.parse_args()
    data, split = args.data, None if args.split == "all" else args.split
    with (data / "tcga_clinical/registry_fields.csv").open(encoding="utf-8") as file:
        registry = {row["id"]: row for row in csv.DictReader(file)}
    for score in (score_lung, score_organs, score_kidney):
        print(score.__name__.replace("score", "tcga"))
        score(data, split, registry)
    print("model-labelled")
    texts = {row["id"]: row["text"] for row in rows(data / "tcga_lung/reports.jsonl")}
    answers = rows(data / "tcga_lung/report_labels.jsonl")
    score_cells("TCGA: every cell right", [row | {"text": texts[row["id"]]} for row in answers])
    score_cells("snippets: every cell right", rows(data / "troubles/reports.jsonl"))
    score_modern(data)


if __name__ == "__main__":
    main()
