"""`demo`: a synthetic cohort of slides and reports, and a run on it."""

import functools
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from histonote.errors import InputError
from histonote.io.storage import PathLike, atomic_path, atomic_text, prepare_folder
from histonote.io.tables import write_table
from histonote.pipeline.run import run
from histonote.pipeline.summary import RunResult
from histonote.runtime import Progress, silent
from histonote.scheme import Label, load_scheme

_MPP = 0.5
_WIDTH, _HEIGHT, _SPARE_PX = 1568, 1120, 448
_GLASS, _STROMA, _NUCLEUS = (243, 243, 243), (232, 170, 205), (75, 45, 130)
_CYTOPLASM, _KERATIN = (175, 115, 185), (225, 95, 140)

_Pen = ImageDraw.ImageDraw
_Motif = Callable[[_Pen, float, float, float], None]


def _disc(pen: _Pen, x: float, y: float, radius: float, colour: tuple[int, int, int]) -> None:
    pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=colour)


def _ring_of_nuclei(pen: _Pen, x: float, y: float, radius: float, count: int) -> None:
    for angle in np.linspace(0, math.tau, count, endpoint=False):
        _disc(pen, x + radius * math.cos(angle), y + radius * math.sin(angle), 4, _NUCLEUS)


def _air_space(pen: _Pen, x: float, y: float, size: float) -> None:
    _disc(pen, x, y, size * 0.42, _GLASS)


def _pearl(pen: _Pen, x: float, y: float, size: float) -> None:
    for step in range(6):
        _disc(pen, x, y, size * (0.5 - 0.08 * step), _STROMA if step % 2 else _KERATIN)


def _gland(pen: _Pen, x: float, y: float, size: float) -> None:
    _disc(pen, x, y, size * 0.45, _CYTOPLASM)
    _disc(pen, x, y, size * 0.2, _GLASS)
    _ring_of_nuclei(pen, x, y, size * 0.35, 10)


def _lined_air_space(pen: _Pen, x: float, y: float, size: float) -> None:
    _air_space(pen, x, y, size)
    _ring_of_nuclei(pen, x, y, size * 0.42, 26)


def _tuft(pen: _Pen, x: float, y: float, size: float) -> None:
    _disc(pen, x, y, size * 0.6, _GLASS)
    _disc(pen, x, y, size * 0.33, _CYTOPLASM)
    _ring_of_nuclei(pen, x, y, size * 0.2, 4)


def _frond(pen: _Pen, x: float, y: float, size: float) -> None:
    for width, colour in ((44, _GLASS), (28, _NUCLEUS), (14, _KERATIN)):
        pen.line((x, y - size * 0.6, x, y + size * 0.6), fill=colour, width=width)


def _sheet_cell(pen: _Pen, x: float, y: float, size: float) -> None:
    _disc(pen, x, y, size * 0.7, _CYTOPLASM)
    _disc(pen, x, y, size * 0.3, _NUCLEUS)


_TEXTURES: dict[str, tuple[_Motif, int]] = {  # a motif, and its spacing in pixels
    "benign": (_air_space, 75),
    "lusc": (_pearl, 75),
    "acinar": (_gland, 56),
    "lepidic": (_lined_air_space, 112),
    "micropapillary": (_tuft, 38),
    "papillary": (_frond, 56),
    "solid": (_sheet_cell, 19),
}


@functools.cache
def _sheet(texture: str) -> Image.Image:
    """Larger than a slide, so that each slide can show another part."""
    rng = np.random.default_rng(list(_TEXTURES).index(texture))
    image = Image.new("RGB", (_WIDTH + _SPARE_PX, _HEIGHT + _SPARE_PX), _STROMA)
    pen = ImageDraw.Draw(image)
    motif, spacing = _TEXTURES[texture]
    for column, row in np.ndindex(*(math.ceil(side / spacing) for side in image.size)):
        x, y = (np.array([column, row]) + rng.uniform(0.35, 0.65, 2)) * spacing
        motif(pen, x, y, spacing * rng.uniform(0.85, 1.05))
    return image.filter(ImageFilter.BoxBlur(1))


def _outline(centre: NDArray[np.float64], size: float, rng: np.random.Generator) -> Image.Image:
    """The mask of an uneven oval. `centre` and `size` are shares of the slide."""
    angles = np.linspace(0, math.tau, 120)
    waves = sum(np.sin(count * angles + rng.uniform(0, math.tau)) / count for count in (2, 3, 5, 9))
    points = centre + (size / 2 * (1 + 0.1 * waves) * np.array([np.cos(angles), np.sin(angles)])).T
    mask = Image.new("1", (_WIDTH, _HEIGHT))
    ImageDraw.Draw(mask).polygon((points * mask.size).ravel().tolist(), fill=1)
    return mask


def draw_slide(path: Path, tumour: Sequence[str], rng: np.random.Generator) -> None:
    """Write a pyramid of benign tissue on glass, with up to two `tumour` textures, larger first."""
    middle, aside = np.full(2, 0.5), rng.choice([-1, 1], 2) * rng.uniform([0.6, 0.2], [1, 0.6])
    places = [(middle, 0.92), (middle + 0.11 * aside, 0.58), (middle - 0.2 * aside, 0.36)]
    image = Image.new("RGB", (_WIDTH, _HEIGHT), _GLASS)
    for texture, place in zip(["benign", *tumour], places, strict=False):
        left, top = rng.integers(_SPARE_PX, size=2).tolist()
        part = _sheet(texture).crop((left, top, left + _WIDTH, top + _HEIGHT))
        image.paste(part, mask=_outline(*place, rng))
    stain = rng.uniform(0.92, 1.08)
    image = image.point(lambda value: round(255 - stain * (255 - value)))
    with atomic_path(path) as temporary, tifffile.TiffWriter(temporary) as writer:
        for downsample in (1, 4):
            writer.write(
                np.asarray(image.reduce(downsample)),
                tile=(256, 256),
                compression="jpeg",
                photometric="rgb",
                subfiletype=int(downsample > 1),
                resolution=2 * (1e4 / (_MPP * downsample),),
                resolutionunit="CENTIMETER",
                metadata=None,
            )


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


_MARKER = "SYNTHETIC.txt"


def demo(folder: PathLike, *, progress: Progress = silent) -> RunResult:
    """Make slides and reports in `folder`, unless they are there, and `run` on them."""
    root = Path(folder)
    _claim(root)
    slides, reports = make_cohort(root, progress)
    return run(root, slides=slides, reports=reports, progress=progress)


def _claim(root: Path) -> None:
    """Take only a new folder or an earlier demo's, as a user's files would be replaced."""
    prepare_folder(root)
    taken = any(not path.name.startswith(".") for path in root.iterdir())
    if taken and not (root / _MARKER).exists():
        raise InputError(root, "holds other files", "give the demo a new or empty folder")
    with atomic_text(root / _MARKER) as file:
        file.write("Everything here was made up by histonote demo. No patient is real.\n")
