"""`demo`: a synthetic cohort of slides and reports, and a run on it."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from histonote.errors import InputError
from histonote.io.storage import PathLike, atomic_text, prepare_folder
from histonote.io.tables import write_table
from histonote.pipeline.drawn_slides import draw_slide, pure_tiles
from histonote.pipeline.run import run
from histonote.pipeline.summary import RunResult
from histonote.review import mark_store
from histonote.runtime import Progress, silent
from histonote.scheme import Label, load_scheme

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
_ROUNDS, _MARKS_OF_A_CLASS = 4, 6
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
    for number, kind in kinds.items():
        if not (path := slides / f"{_name(number)}.tiff").exists():
            draw_slide(path, _tumour(kind), number)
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


def _tumour(kind: _Kind) -> Sequence[str]:
    return kind[1:] or [name for name in kind if name != "benign"]


def mark_examples(folder: Path) -> None:
    """Point at a few tiles of each texture, as a pathologist would in `review`."""
    if mark_store.marks_revision(folder):
        return
    titles, marks = load_scheme().title, []
    for number, kind in enumerate(_KINDS * 2, start=1):
        seen = Counter[str]()
        for texture, x, y in pure_tiles(_tumour(kind), number):
            seen[texture] += 1
            if seen[texture] <= _MARKS_OF_A_CLASS:
                name = "Normal" if texture == "benign" else titles(texture)
                spot = shapely.Point(x, y).buffer(40)
                marks.append(mark_store.NewMark(_name(number), None, name, spot))
    mark_store.store(folder, "demo", marks)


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


_MARKER = "SYNTHETIC.txt"


def demo(folder: PathLike, *, progress: Progress = silent) -> RunResult:
    """Make slides and reports in `folder`, unless they are there, and `run` on them.

    Some tiles are marked too, so that `review` has an overlay and measurements to show.

    Returns:
        The run's result. Its scores are synthetic, and say nothing about real tissue.

    >>> demo("demo-output").without_report
    ('synthetic-35',)
    """
    root = Path(folder)
    _claim(root)
    slides, reports = make_cohort(root, progress)
    result = run(root, slides=slides, reports=reports, progress=progress)
    mark_examples(root)
    return result


def _claim(root: Path) -> None:
    """Take only a new folder or an earlier demo's, as a user's files would be replaced."""
    prepare_folder(root)
    taken = any(not path.name.startswith(".") for path in root.iterdir())
    if taken and not (root / _MARKER).exists():
        raise InputError(root, "holds other files", "give the demo a new or empty folder")
    with atomic_text(root / _MARKER) as file:
        file.write("Everything here was made up by histonote demo. No patient is real.\n")
