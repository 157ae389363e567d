"""The demo's made-up cohort: slides, a report for each, and their table."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from histonote.files import atomic_text
from histonote.labels import Label
from histonote.progress import Progress
from histonote.scheme import lung_scheme
from histonote.tables import write_table
from histonote.workflows.drawing import draw_slide

# Each kind of case is drawn once a round. An adenocarcinoma's first pattern is its predominant one.
_KINDS = (
    ("luad", "acinar", "lepidic"),
    ("lusc",),
    ("benign",),
    ("luad", "solid"),
    ("luad", "papillary", "micropapillary"),
    ("lusc",),
    ("benign",),
    ("luad", "acinar", "solid"),
)
_SPLITS = ("train", "train", "train", "train", "val", "test")

_REPORT = """\
CLINICAL HISTORY:
Synthetic case. A nodule in the {lobe} lobe.

FINAL DIAGNOSIS:
Lung, {lobe} lobe, resection: {diagnosis}.

SYNOPTIC REPORT:
Tumor site: {lobe} lobe
Histologic type: {diagnosis}
Margins: uninvolved

GROSS DESCRIPTION:
Received fresh is a lobe with a firm nodule, {size:.1f} cm across.
"""


class SyntheticCohort(NamedTuple):
    table: Path
    reports: Path
    slides: dict[str, Path]
    truth: dict[str, tuple[str, ...]]
    """The labels that each slide was drawn with."""
    test_slides: list[str]


def make_cohort(folder: Path, progress: Progress) -> SyntheticCohort:
    rng, names = np.random.default_rng(0), list(lung_scheme().labels)
    cohort = SyntheticCohort(folder / "cohort.csv", folder / "reports.jsonl", {}, {}, [])
    cases = [(split, kind) for split in _SPLITS for kind in _KINDS]
    rows, reports = [], []
    for number, (split, kind) in enumerate(cases, start=1):
        slide_id = f"synthetic-{number:02}"
        cohort.slides[slide_id] = folder / "slides" / f"{slide_id}.tiff"
        cohort.truth[slide_id] = kind
        if split == "test":
            cohort.test_slides.append(slide_id)
        patterns = kind[1:]
        draw_slide(cohort.slides[slide_id], (*patterns[:1], *patterns) or kind, rng)
        cells = [
            _cell(name, kind, complete=split != "train" or rng.random() < 0.8) for name in names
        ]
        rows.append([slide_id, f"patient-{number:02}", slide_id, split, *cells])
        reports.append({"id": slide_id, "text": _report(kind, rng)})
        progress("slides drawn", number, len(cases))
    write_table(cohort.table, ["slide_id", "patient_id", "report_id", "split", *names], rows)
    with atomic_text(cohort.reports) as file:
        file.writelines(json.dumps(report) + "\n" for report in reports)
    return cohort


def _cell(name: str, kind: tuple[str, ...], complete: bool) -> int | None:
    """As in real tables, an adenocarcinoma's absent patterns are sometimes left unknown."""
    if name in kind:
        return (Label.PREDOMINANT if kind[1:2] == (name,) else Label.PRESENT).value
    unknown = lung_scheme().labels[name].parent in kind and not complete
    return None if unknown else Label.ABSENT.value


def _report(kind: tuple[str, ...], rng: np.random.Generator) -> str:
    subtype, *patterns = kind
    if subtype == "luad":
        shares = (100,) if len(patterns) == 1 else (70, 30)
        parts = (f"{name} {share}%" for name, share in zip(patterns, shares, strict=True))
        diagnosis = f"invasive adenocarcinoma ({', '.join(parts)})"
    else:
        diagnosis = "squamous cell carcinoma" if subtype == "lusc" else "granuloma, no malignancy"
    lobe = rng.choice(["right upper", "right lower", "left upper", "left lower"])
    return _REPORT.format(lobe=lobe, diagnosis=diagnosis, size=rng.uniform(1, 4))
