"""Read a target's column: its unknown cells, its words for yes and no, and its numbers."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histonote.cohort import SlideRecord
from histonote.errors import InputError, some
from histonote.io.columns import find_column
from histonote.io.tables import is_missing, keyword, parse_number, shown

Floats = NDArray[np.float64]

FEWEST_PATIENTS = 3
"""In each class, or with an event. With fewer, some fold would learn from one patient or none."""
_MOST_SHOWN, _CODE_CHARS = 8, 40

NO_RESULT = re.compile(
    r"[\W_]*(?:n[./]?a|missing|pending|awaited|tbd|not[ _](?:available|applicable|assessed|done"
    r"|evaluated|performed|recorded|reported|sequenced|tested))[\W_]*|\?+|--+"
)
"""Cells that say that there is no result, so that another table may give one."""
_UNKNOWN = re.compile(
    rf"{NO_RESULT.pattern}|[\W_]*(?:unknown|unk|not known|indeterminate|discrepancy|n\.?d|nat"
    r"|#value)[\W_]*|[?.]*|(?:y?[cp]?[tnm]|g|stage )x"  # TNM's X is "cannot be assessed"
)
_FAILED = re.compile(
    r"(?:(?:test|assay|qc) )?fail(?:ed|ure)?|qns|invalid|inconclusive|no result"
    r"|(?:insufficient|inadequate)(?: \w+){0,2}|(?:not|non|un).?(?:evaluable|determined|assessable)"
)
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,' ]*(?:e[-+]?\d+)?%?")
_UNIT = re.compile(r"(?<=\d) ?(?:[mc]m|days?|weeks?|months?|years?)$", re.I)
_UNKNOWN_CODE = re.compile(r"-9|-?(?:99|9{2,}[6-9]|8{3,}|7{3,})(?:\.9+)?")
"""Numbers that registries write for unknown, not applicable and the like."""
_YES_OR_NO = (
    ("0|false|no|n|negative|neg|-|absent|not detected|wt|wild.?type|non.?mutated|unmutated",
     r"1|true|yes|y|positive|pos|\+|present|detected|mut|mutant|mutated|mutation|altered"),
    ("0|0:.*|alive|living|censored", "1|1:.*|dead|deceased|died|event"),
    ("low", "high"),
    ("mss|non.?msi.?h?", "msi|msi.?h"),
    ("benign|normal", "malignant|tumou?r|cancer"),
    ("non.?responder", "responder"),
    (r"0\W+no", r"1\W+yes"),
)  # fmt: skip
"""Words for no, and the words for yes that go with them."""
_DENIAL = re.compile(r"(?:not? |non[ -]?|un)(.+)")


class Column:
    """One column of a table, with a key for each cell: its plain spelling, or "" if unknown."""

    def __init__(self, slides: Sequence[SlideRecord], name: str, source: Path | str) -> None:
        self.slides, self.name, self.source = slides, name, source
        column = find_column(name, slides[0].cells if slides else {}, source)
        self.cells = [slide.cells.get(column, "") for slide in slides]
        keys = {cell: cell_key(cell) for cell in set(self.cells)}
        words = set(keys.values())
        unknown = {word for word in words if is_missing(word) or _UNKNOWN.fullmatch(word)}
        others = words - unknown
        if "+" in others:
            unknown.discard("-")
        # Beside "focal" and "extensive", "none" is a class. Beside numbers it is Python's None.
        # Likewise "inadequate" is a class beside "adequate", and a failed test beside MUT and WT.
        answers, numeric = yes_or_no(others), numeric_keys(others)
        failed = set(filter(_FAILED.fullmatch, others)) - answers.keys()
        if len(set(answers.values())) == 2 or (numeric and others == numeric | failed):
            unknown |= failed
        elif others:
            unknown.discard("none")
        self.keys = [keys[cell] * (keys[cell] not in unknown) for cell in self.cells]
        self.distinct = set(self.keys) - {""}

    def error(self, problem: str, where: Iterable[bool], remedy: str) -> InputError:
        """One message that names the column, and the rows for which `where` is true."""
        rows = sorted({slide.row for slide in itertools.compress(self.slides, where)})
        place = f" (row{'s' * (len(rows) > 1)} {several(map(str, rows))})" if any(rows) else ""
        return InputError(self.source, f"column {self.name} {problem}{place}", remedy)

    def quoted(self, cells: Iterable[str]) -> str:
        """For a message. Two words may be a name, unless several patients' cells begin alike."""

        def is_code(cell: str) -> bool:
            alike = (key.split()[:1] == cell_key(cell).split()[:1] for key in self.keys)
            return len(cell) <= _CODE_CHARS and self.patients(alike) >= FEWEST_PATIENTS

        found = list(cells)
        first = [repr(cell) if is_code(cell) else shown(cell) for cell in found[:_MOST_SHOWN]]
        return several(first + found[_MOST_SHOWN:])

    def refuse(self, keys: Collection[str], problem: str, remedy: str) -> None:
        """Raise if there are any `keys`. Their cells are quoted in place of {} in `problem`."""
        if keys:
            quoted = problem.replace("{}", self.quoted(self.spellings(keys)))
            raise self.error(quoted, (key in keys for key in self.keys), remedy)

    def spellings(self, keys: Collection[str]) -> list[str]:
        """The commonest spelling of each key, in order, with 2 before 10."""
        counts = Counter(zip(self.keys, self.cells, strict=True))
        usual = dict(sorted(counts, key=lambda pair: (counts[pair], pair[1])))
        ordered = sorted(keys, key=lambda key: re.sub(r"\d+", lambda n: n[0].zfill(20), key))
        return [key if key.isdecimal() else usual[key] for key in ordered]

    def numbers(self) -> Floats:
        """NaN where unknown. A percentage stays in percent, and a length or time in its unit."""
        cells = [
            cell.rstrip("% ") if key else ""
            for cell, key in zip(self.cells, self.keys, strict=True)
        ]
        if len({found[0].strip(" s") for cell in cells if (found := _UNIT.search(cell))}) == 1:
            cells = [_UNIT.sub("", cell) for cell in cells]
        cells = [re.sub(r"(?<=\d)[\s'](?=\d{3}\b)", "", cell) for cell in cells]
        for mark in ",.":
            if _groups_thousands(cells, mark):
                cells = [cell.replace(mark, "") for cell in cells]
        values = np.array([parse_number(cell) for cell in cells], np.float64)
        bad = set(itertools.compress(self.keys, ~np.isfinite(values))) - {""}
        self.refuse(bad, "has {} where a number is needed", "write a number, or empty the cell")
        self._check_one_scale(values)
        self._check_no_codes(values)
        return values

    def _check_one_scale(self, values: Floats) -> None:
        """An xls file, and pandas from any workbook, give a cell that is shown as 4% as 0.04."""
        signed = np.array([key.endswith("%") for key in self.keys], bool)
        bare = np.where(signed, np.nan, abs(values))
        fractions = (bare > 0) & (bare < 1 if (bare > 1).any() else bare <= 1)
        if signed.any():
            self.refuse(
                set(itertools.compress(self.keys, fractions)),
                "mixes text that has a % sign with {}, which may be fractions of 1, as a"
                " spreadsheet stores cells that are formatted as percentages",
                "write every cell in one way, or save the sheet as CSV, which keeps each % sign",
            )

    def _check_no_codes(self, values: Floats) -> None:
        """A number such as 999 is real among others of its size, and a code far beyond them."""
        pairs = zip(self.keys, values.tolist(), strict=True)
        suspects = {
            key: value
            for key, value in pairs
            if _UNKNOWN_CODE.fullmatch(f"{value:.15g}") and not key.endswith("%")
        }
        others = values[~np.isnan(values) & ~np.isin(values, list(suspects.values()))]
        if len(others) < FEWEST_PATIENTS:
            return

        def is_code(value: float) -> bool:
            if value < 0 <= others.min():
                return True
            if abs(value) < 100:  # many ages and percentages do reach 99
                gap = 3
            elif self.patients(values == value) >= FEWEST_PATIENTS:
                gap = 1  # real values seldom tie at the very top
            else:
                gap = 2 if "99" in str(value) else 10
            return bool(abs(value) > gap * abs(others).max())

        self.refuse(
            {key for key, value in suspects.items() if is_code(value)},
            "has {}, which may be a code for unknown, as the other values lie between"
            f" {others.min():g} and {others.max():g}",
            "empty those cells, or add 0.01 to a value that is real",
        )

    def by_patient(self, values: Floats) -> Floats:
        """Give each of a patient's slides the one value that the patient's rows state."""
        stated = defaultdict(set)
        for slide, value in zip(self.slides, values.tolist(), strict=True):
            if not math.isnan(value):
                stated[slide.patient].add(value)
        if torn := {patient for patient, each in stated.items() if len(each) > 1}:
            raise self.error(
                f"has different values for one patient, in {len(torn):,} of them",
                (slide.patient in torn for slide in self.slides),
                "keep one value for each patient (--labels learns a column that differs by slide)",
            )
        return np.array([min(stated[slide.patient], default=math.nan) for slide in self.slides])

    def patients(self, where: Iterable[bool]) -> int:
        return len({slide.patient for slide in itertools.compress(self.slides, where)})

    def check_has(self, words: Iterable[str]) -> None:
        if absent := [shown(word) for word in words if cell_key(word) not in self.distinct]:
            found = self.quoted(self.spellings(self.distinct))
            raise self.error(f"has no value {several(absent)}", (), f"choose among {found}")

    def check_varies(self, different_values: int) -> None:
        if different_values < 2:
            found, known = self.quoted(self.spellings(self.distinct)), map(bool, self.keys)
            problem = f"has only one value, {found}," if found else "has no value"
            remedy = "add patients who differ in it, or choose another column"
            raise self.error(f"{problem} among the slides to train on", known, remedy)


def cell_key(cell: str) -> str:
    """Spellings that differ in case or spaces have one key, as have 1 and 1.0."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(keyword(cell).replace("_", " ").split()))


def _groups_thousands(cells: Sequence[str], mark: str) -> bool:
    """Whether `mark` separates thousands, as in 850 and 1,234, or in 2,5 and 1.200,5."""
    other = ",.".replace(mark, "")
    grouped = re.compile(rf"-?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:[{other}]\d+)?")
    if not all(grouped.fullmatch(cell) for cell in cells if mark in cell):
        return False
    return any(
        other in cell or cell.count(mark) > 1 or re.fullmatch(r"\d{3}", cell) for cell in cells
    )


def numeric_keys(keys: Iterable[str]) -> set[str]:
    return {key for key in keys if _NUMBER.fullmatch(_UNIT.sub("", key))}


def yes_or_no(keys: Collection[str], denials: bool = True) -> dict[str, int]:
    """0 or 1 for those of `keys` that are in the vocabulary that knows most of them.

    Args:
        denials: Any word and its denial, as "amplified" and "not amplified", are a vocabulary too.
    """
    denied = filter(None, map(_DENIAL.fullmatch, sorted(keys) if denials else ()))
    own = [(re.escape(each[0]), re.escape(each[1])) for each in denied if each[1] in keys]
    readings = (
        {key: n for key in keys for n, words in enumerate(pair) if re.fullmatch(words, key)}
        for pair in (*_YES_OR_NO, *own)
    )
    return max(readings, key=len)


def several(items: Iterable[str]) -> str:
    return some(items, _MOST_SHOWN)
