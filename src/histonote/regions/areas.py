"""How much of each class a slide or patient has, and the growth patterns' shares of the tumour."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from histonote.cohort import SlideRecord
from histonote.io.barcodes import read_barcode
from histonote.io.ids import patient_key
from histonote.io.tables import column_name
from histonote.regions.marks import UNKNOWN
from histonote.reports.grading import iaslc_grade
from histonote.scheme import Label, Scheme

PRESENT_FROM_PERCENT = 5
"""Pathologists record patterns in steps of 5%."""
# With less tumour than this, a few wrong tiles would decide the grade.
_MIN_TUMOUR_TILES, _MIN_TUMOUR_SHARE = 10, 0.01
_HIGH_GRADE = {"solid", "micropapillary"}
_COMPLEX = "complex_glandular"
_COMPLEX_NAMES = (_COMPLEX, "cribriform", "fused_glands")

Table = tuple[list[str], list[list[object]]]
"""Columns and rows."""


@dataclass(frozen=True)
class Areas:
    """The classes' areas on one slide, or on all of one patient's slides."""

    tiles: Mapping[str, int]
    mm2: Mapping[str, float] | None
    """None if a slide's pixel size is not known."""

    @property
    def percent(self) -> dict[str, float]:
        """Of all the tissue, the unknown included."""
        amounts = self.mm2 or self.tiles
        return {name: 100 * amount / sum(amounts.values()) for name, amount in amounts.items()}


def measure(names: Sequence[str], classes: NDArray[np.intp], tile_mm2: float | None) -> Areas:
    """`classes` has a position in `names` for each tile."""
    tiles = dict(zip(names, np.bincount(classes, minlength=len(names)).tolist(), strict=True))
    return Areas(tiles, {name: tiles[name] * tile_mm2 for name in names} if tile_mm2 else None)


def combined(slides: Sequence[Areas]) -> Areas:
    names, known = slides[0].tiles, [each.mm2 for each in slides if each.mm2]
    tiles = {name: sum(each.tiles[name] for each in slides) for name in names}
    mm2 = {name: sum(each[name] for each in known) for name in names}
    return Areas(tiles, mm2 if len(known) == len(slides) else None)


def patient_of(slide: SlideRecord) -> str:
    """The id from the table, or else from a TCGA or CPTAC name, or else ""."""
    return slide.patient_id or read_barcode(slide.slide_id).patient


def slides_by_patient(slides: Iterable[SlideRecord]) -> dict[str, list[str]]:
    """The ids of each named patient's slides."""
    spellings, groups = dict[str, str](), dict[str, list[str]]()
    for slide in slides:
        if patient := patient_of(slide):
            name = spellings.setdefault(patient_key(patient), patient)
            groups.setdefault(name, []).append(slide.slide_id)
    return groups


def pattern_classes(classes: Iterable[str], scheme: Scheme) -> dict[str, str]:
    """The growth pattern that each class stands for; empty unless there are at least two."""
    patterns = list(filter(scheme.can_be_predominant, scheme.labels))
    words = {column_name(word): name for name in patterns for word in (name, scheme.title(name))}
    if "lepidic" in patterns:
        words |= dict.fromkeys(_COMPLEX_NAMES, _COMPLEX)
    keys = {name: column_name(name).removesuffix("_pattern") for name in classes}
    found = {name: words[key] for name, key in keys.items() if key in words}
    return found if len(set(found.values())) > 1 else {}


class Patterns(NamedTuple):
    """An estimate of a tumour's growth patterns."""

    percent: dict[str, float]
    """Of the tumour, for each pattern that was taught."""
    predominant: str
    iaslc_grade: int | None

    def labels(self, scheme: Scheme) -> dict[str, Label]:
        """The labels that follow. A pattern that was not taught cannot be found, and gets none."""
        return {
            name: Label.PREDOMINANT
            if name == self.predominant
            else Label(int(share >= PRESENT_FROM_PERCENT))
            for name, share in self.percent.items()
            if name in scheme.labels
        }


def growth_patterns(areas: Areas, scheme: Scheme) -> Patterns | None:
    """None if the classes are not the patterns, or there is too little tumour to tell."""
    patterns, percent = pattern_classes(areas.tiles, scheme), areas.percent
    shares = defaultdict[str, float](float)
    for name, pattern in patterns.items():
        shares[pattern] += percent[name]
    total = sum(shares.values())
    if total < 100 * _MIN_TUMOUR_SHARE or sum(areas.tiles[n] for n in patterns) < _MIN_TUMOUR_TILES:
        return None
    of_tumour = {name: round(100 * share / total, 6) for name, share in shares.items()}
    grade = iaslc_grade(of_tumour) if "lepidic" in scheme.labels else None
    # Enough unknown tissue could be a high-grade pattern that nobody has taught.
    if grade != 3 and not shares.keys() >= _HIGH_GRADE and 4 * percent.get(UNKNOWN, 0) >= total:
        grade = None
    return Patterns(of_tumour, max(of_tumour, key=of_tumour.__getitem__), grade)


def area_table(key: str, measured: Mapping[str, Areas]) -> Table:
    """A row for each class of each slide or patient, whose id is in the column `key`."""
    rows: list[list[object]] = [
        [owner, name, areas.mm2 and round(areas.mm2[name], 5), round(share, 3), areas.tiles[name]]
        for owner, areas in measured.items()
        for name, share in areas.percent.items()
    ]
    return [key, "class", "mm2", "percent", "tiles"], rows


def pattern_table(key: str, measured: Mapping[str, Areas], scheme: Scheme) -> Table:
    """A row for each slide or patient. Its cells are empty where there is too little tumour."""
    classes = next(iter(measured.values())).tiles if measured else {}
    names = list(dict.fromkeys(pattern_classes(classes, scheme).values()))
    columns = [*(f"{name}_percent" for name in names), "predominant", "iaslc_grade"]
    rows: list[list[object]] = []
    for owner, areas in measured.items() if names else ():
        if found := growth_patterns(areas, scheme):
            shares = [round(found.percent[name], 1) for name in names]
            rows.append([owner, *shares, found.predominant, found.iaslc_grade])
        else:
            rows.append([owner, *[None] * len(columns)])
    return [key, *(f"estimated_{column}" for column in columns)], rows
