"""The demo's made-up cohort: slides, their reports, and what each slide was drawn as."""

import json
from pathlib import Path

import numpy as np

from histonote.files import atomic_text
from histonote.labels import Label
from histonote.progress import Progress
from histonote.scheme import load_scheme
from histonote.tables import write_table
from histonote.workflows.demo.drawing import draw_slide

_Kind = tuple[str, ...]
"""A subtype, then its patterns with the predominant one first."""

_KINDS = (
    ("luad", "acinar", "lepidic"),
    ("lusc",),
    ("luad", "solid"),
    ("benign",),
    ("luad", "papillary", "micropapillary"),
    ("lusc",),
    ("luad", "lepidic", "acinar"),
    ("benign",),
    ("luad", "micropapillary", "solid"),
    ("lusc",),
)
_ROUNDS = 4
# As in any archive, some reports are misfiled.
_SWAPPED, _WITHOUT_REPORT = {13: 22, 22: 13}, 35

_REPORT = """\
CLINICAL HISTORY:
Synthetic case. {history}

FINAL DIAGNOSIS:
Lung, {lobe} lobe, resection: {diagnosis}.
Lymph nodes, hilar: negative for carcinoma.

SYNOPTIC REPORT:
Tumor site: {lobe} lobe
Margins: uninvolved

GROSS DESCRIPTION:
Received fresh is a lobe with a firm, solid nodule, {size:.1f} cm across.
"""
_HISTORIES = (
    "Nodule found on screening.",
    "Smoker; rule out squamous cell carcinoma.",
    "Cough. Adenocarcinoma of the colon, years ago.",
)


def make_cohort(folder: Path, progress: Progress) -> tuple[Path, Path]:
    """The folder of slides and the file of reports. Those of an earlier demo are kept."""
    slides, reports = folder / "slides", folder / "reports.jsonl"
    kinds = dict(enumerate(_KINDS * _ROUNDS, start=1))
    for number, (_, *patterns) in kinds.items():
        if not (path := slides / f"{_name(number)}.tiff").exists():
            tumour = patterns or [name for name in kinds[number] if name != "benign"]
            draw_slide(path, tumour, np.random.default_rng(number))
        progress("slides drawn", number, len(kinds))
    names = list(load_scheme().labels)
    truth = ([_name(n), _patient(n), *(_cell(name, kinds[n]) for name in names)] for n in kinds)
    write_table(folder / "truth.csv", ["slide_id", "patient_id", *names], truth)
    if not reports.exists():
        rng = np.random.default_rng(0)
        with atomic_text(reports) as file:
            for number in sorted(kinds.keys() - {_WITHOUT_REPORT}):
                text = _report(kinds[_SWAPPED.get(number, number)], rng)
                record = {"id": _name(number), "patient_id": _patient(number), "text": text}
                file.write(json.dumps(record) + "\n")
    return slides, reports


def _name(number: int) -> str:
    return f"synthetic-{number:02}"


def _patient(number: int) -> str:
    return f"P-{number:02}"


def _cell(name: str, kind: _Kind) -> int:
    return int(Label.PREDOMINANT if kind[1:2] == (name,) else name in kind)


def _report(kind: _Kind, rng: np.random.Generator) -> str:
    subtype, *patterns = kind
    if subtype != "luad":
        diagnosis = "squamous cell carcinoma" if subtype == "lusc" else "granuloma, no malignancy"
    elif rng.random() < 0.75:
        shares = (100,) if len(patterns) == 1 else (70, 30)
        parts = (f"{name} {share}%" for name, share in zip(patterns, shares, strict=True))
        diagnosis = f"invasive adenocarcinoma ({', '.join(parts)})"
    else:  # which leaves the other patterns unknown
        diagnosis = f"invasive adenocarcinoma, {patterns[0]} predominant"
    return _REPORT.format(
        history=rng.choice(_HISTORIES),
        lobe=rng.choice(["right upper", "right lower", "left upper", "left lower"]),
        diagnosis=diagnosis,
        size=rng.uniform(1, 4),
    )
