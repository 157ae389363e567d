"""What a model learns: the scheme's labels, a column of a table, or the time to an event.

Each kind of target is one entry of `KINDS`. It reads its own cells, and brings its loss, the scale
of its predictions, and the names of its metrics and plots. A column's value belongs to the patient.
The losses are plain NumPy, so the network, the linear models and the calibration all share them.
"""

import itertools
import logging
import math
import re
import shlex
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from histonote.cohort import SlideRecord
from histonote.errors import InputError, some
from histonote.io.tables import column_name, is_missing, keyword, listed, parse_number, shown

log = logging.getLogger(__name__)

Floats = NDArray[np.float64]

FEWEST_PATIENTS = 3
"""In each class, or with an event. With fewer, some fold would learn from one patient or none."""
MOST_CLASSES = 50
_CODE = re.compile(r"-?\d|10|99")
"""Whole numbers that may stand for classes."""
_MOST_SHOWN, _CODE_CHARS = 8, 40
_RESERVED = ("slide_id", "patient_id", "slides", "flags", "ranks_only", "fold", "repeat")

_UNKNOWN = re.compile(
    r"[\W_]*(?:unknown|unk|missing|pending|indeterminate|discrepancy|nd|n\.d|n\.a|nat|#value"
    r"|not[ _](?:available|applicable|assessed|done|evaluated|known|reported|sequenced|tested))"
    r"[\W_]*|[?.]*|--+|<na>|(?:y?[cp]?[tnm]|g|stage )x"  # TNM's X is "cannot be assessed"
)
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,' ]*(?:e[-+]?\d+)?%?")
_YES_OR_NO = (
    ("0|false|no|n|negative|neg|-|absent|not detected|wt|wild.?type|non.?mutated|unmutated",
     r"1|true|yes|y|positive|pos|\+|present|detected|mut|mutant|mutated|mutation|altered"),
    ("0|0:.*|alive|living|censored", "1|1:.*|dead|deceased|died|event"),
    ("low", "high"),
    ("mss|non.?msi.?h?", "msi|msi.?h"),
    ("benign|normal", "malignant|tumou?r|cancer"),
    ("non.?responder", "responder"),
)  # fmt: skip
"""Words for no, and the words for yes that go with them."""


class _Column:
    """One column of a table, with a key for each cell: its plain spelling, or "" if unknown."""

    def __init__(self, slides: Sequence[SlideRecord], name: str, source: Path | str) -> None:
        self.slides, self.name, self.source = slides, name, source
        header = slides[0].cells if slides else {}
        if column_name(name) not in header:
            raise InputError(source, f"has no column {name}", f"choose one of {listed(header)}")
        self.cells = [slide.cells.get(column_name(name), "") for slide in slides]
        words = set(map(_key, self.cells))
        unknown = {word for word in words if is_missing(word) or _UNKNOWN.fullmatch(word)}
        others = words - unknown
        if "+" in others:
            unknown.discard("-")
        # Beside "focal" and "extensive", "none" is a class. Beside numbers it is Python's None.
        if others - _numeric(others) and len(set(_yes_or_no(others).values())) < 2:
            unknown.discard("none")
        self.keys = [key * (key not in unknown) for key in map(_key, self.cells)]
        self.distinct = set(self.keys) - {""}

    def error(self, problem: str, where: Iterable[bool], remedy: str) -> InputError:
        """One message that names the column, and the rows for which `where` is true."""
        rows = sorted({slide.row for slide in itertools.compress(self.slides, where)})
        place = f" (row{'s' * (len(rows) > 1)} {_some(map(str, rows))})" if any(rows) else ""
        return InputError(self.source, f"column {self.name} {problem}{place}", remedy)

    def quoted(self, cells: Iterable[str]) -> str:
        """For a message. Two words may be a name, unless several patients' cells begin alike."""

        def is_code(cell: str) -> bool:
            alike = (key.split()[:1] == _key(cell).split()[:1] for key in self.keys)
            return len(cell) <= _CODE_CHARS and self.patients(alike) >= FEWEST_PATIENTS

        found = list(cells)
        first = [repr(cell) if is_code(cell) else shown(cell) for cell in found[:_MOST_SHOWN]]
        return _some(first + found[_MOST_SHOWN:])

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
        """NaN where unknown. A percentage stays in percent."""
        cells = [
            cell.rstrip("% ") if key else ""
            for cell, key in zip(self.cells, self.keys, strict=True)
        ]
        cells = [re.sub(r"(?<=\d)[\s'](?=\d{3}\b)", "", cell) for cell in cells]
        for mark in ",.":
            if _groups_thousands(cells, mark):
                cells = [cell.replace(mark, "") for cell in cells]
        values = np.array([parse_number(cell) for cell in cells], np.float64)
        bad = set(itertools.compress(self.keys, ~np.isfinite(values))) - {""}
        self.refuse(bad, "has {} where a number is needed", "write a number, or empty the cell")
        return values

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
        if absent := [shown(word) for word in words if _key(word) not in self.distinct]:
            found = self.quoted(self.spellings(self.distinct))
            raise self.error(f"has no value {_some(absent)}", (), f"choose among {found}")

    def check_varies(self, different_values: int) -> None:
        if different_values < 2:
            found, known = self.quoted(self.spellings(self.distinct)), map(bool, self.keys)
            problem = f"has only one value, {found}," if found else "has no value"
            remedy = "add patients who differ in it, or choose another column"
            raise self.error(f"{problem} among the slides to train on", known, remedy)


def _key(cell: str) -> str:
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


def _numeric(keys: Iterable[str]) -> set[str]:
    return set(filter(_NUMBER.fullmatch, keys))


def _yes_or_no(keys: Collection[str]) -> dict[str, int]:
    """0 or 1 for those of `keys` that are in the vocabulary that knows most of them."""
    readings = (
        {key: n for key in keys for n, words in enumerate(pair) if re.fullmatch(words, key)}
        for pair in _YES_OR_NO
    )
    return max(readings, key=len)


def _some(items: Iterable[str]) -> str:
    return some(items, _MOST_SHOWN)


class Target(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The base of all kinds. Scores have the shape (rows, outputs), and weights (rows,)."""

    kind: str
    columns: tuple[str, ...]
    """The table's columns, as the user named them."""

    metrics: ClassVar[tuple[str, ...]] = (
        "auc",
        "auprc",
        "sensitivity",
        "specificity",
        "ppv",
        "npv",
    )
    """What `evaluate` reports. The first is the main figure."""
    plots: ClassVar[tuple[str, ...]] = ("roc", "precision_recall", "calibration", "confusion")
    loss_name: ClassVar[str] = "cross-entropy"
    gives_probabilities: ClassVar[bool] = True
    has_intercept: ClassVar[bool] = True
    """False where only the differences between patients' scores mean anything."""

    @property
    def name(self) -> str:
        return ", ".join(self.columns)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The columns of a table of predictions that hold its scores."""
        return self.columns

    @property
    def call_columns(self) -> tuple[str, ...]:
        return tuple(f"{name}_call" for name in self.columns)

    def call_cells(self, calls: Sequence[bool]) -> list[object]:
        """The cells of `call_columns`."""
        return list(map(int, calls))

    @classmethod
    def parse(cls, column: _Column, choice: str) -> Self:
        """The target that a column holds. `choice` is what follows `=` in the user's option."""
        return cls.model_validate({"columns": (column.name,)})

    @abstractmethod
    def read(self, slides: Sequence[SlideRecord], source: Path | str) -> Floats:
        """The true values, a row for each slide, with NaN where they are unknown."""

    def check(self, slides: Sequence[SlideRecord], source: Path | str) -> None:
        """Raise unless these slides hold enough to learn from."""
        column = _Column(slides, self.columns[0], source)
        values = self.read(slides, source)[:, 0]
        column.check_varies(len(np.unique(values[~np.isnan(values)])))

    def strata(self, values: Floats) -> NDArray[np.int64]:
        """A group for each row. Every fold should get its share of each group."""
        return values[:, -1].astype(np.int64)

    def standardised(self, values: Floats) -> tuple[Floats, float, float]:
        """The values to train on, and the scale and offset that turn scores back."""
        return values, 1.0, 0.0

    def loss(self, scores: Floats, values: Floats, weights: Floats) -> tuple[float, Floats]:
        """The negative log-likelihood, and its gradient for each score.

        `weights` may also have a column for each output.
        """
        weights = weights.reshape(len(scores), -1)
        value = (weights * (np.logaddexp(0, scores) - values * scores)).sum()
        return float(value), weights * (self.link(scores) - values)

    def link(self, scores: Floats) -> Floats:
        """Turn scores, which are sums over tiles, into what is reported."""
        return np.exp(-np.logaddexp(0, -scores)) if self.gives_probabilities else scores

    def unlink(self, reported: Floats) -> Floats:
        """The inverse of `link`."""
        if not self.gives_probabilities:
            return reported
        inside = reported.clip(1e-12, 1 - 1e-12)
        return np.asarray(np.log(inside) - np.log1p(-inside))

    def calls(self, reported: Floats) -> dict[str, bool]:
        """The decisions that follow from one row of reported values."""
        return {}

    def with_threshold(self, reported: Floats, values: Floats) -> Self:
        """The same target, with its threshold set from held-out predictions."""
        return self


class Labels(Target, frozen=True):
    """The scheme's nested labels, which belong to slides. The scheme decides their calls."""

    kind: Literal["labels"] = "labels"

    def read(self, slides: Sequence[SlideRecord], source: Path | str) -> Floats:
        values = np.array([slide.targets(self.columns) for slide in slides], np.float64)
        return np.where(values < 0, np.nan, values).reshape(len(slides), len(self.columns))


class _Categorical(Target, frozen=True):
    classes: tuple[str, ...] = Field(min_length=2)
    """As the table spells them."""

    def check(self, slides: Sequence[SlideRecord], source: Path | str) -> None:
        super().check(slides, source)
        column, values = _Column(slides, self.name, source), self.read(slides, source)[:, 0]
        sizes = [column.patients(values == number) for number in range(len(self.classes))]
        if small := [number for number, size in enumerate(sizes) if size < FEWEST_PATIENTS]:
            named = _some(f"{column.quoted([self.classes[n]])} has {sizes[n]}" for n in small)
            usable = [name for number, name in enumerate(self.classes) if number not in small]
            option = shlex.quote(f"{self.name}:classes={','.join(usable)}")
            others = f", or learn only the other classes with --target {option}"
            raise column.error(
                f"needs {FEWEST_PATIENTS} patients to train on in each class, and {named}",
                np.isin(values, small),
                "add patients" + others * (len(usable) > 1),
            )


class Binary(_Categorical, frozen=True):
    """Yes or no. Of its two `classes`, the second is the positive one."""

    kind: Literal["binary"] = "binary"
    threshold: float = 0.5

    @classmethod
    def parse(cls, column: _Column, choice: str) -> Self:
        keys, name = column.distinct, column.name
        column.check_has([choice] if choice else [])
        column.check_varies(len(keys))
        sides = _yes_or_no(keys)
        if len(keys) == 2 and len(sides) < 2:
            positive = _key(choice) or cls._guess_positive(column, sides)
            sides = {key: int(key == positive) for key in keys}
        elif sides.get(_key(choice)) == 0:
            sides = {key: 1 - side for key, side in sides.items()}
        others = keys - {*sides, "-1"}  # -1 is unknown, as it is for a label
        remedy = f"correct or empty those cells, or give --target {name}:classes"
        column.refuse(others, "has {}, which is neither yes nor no", remedy)
        column.check_varies(len(set(sides.values())))
        commonest = {sides[key]: key for key in sorted(sorted(sides), key=column.keys.count)}
        classes = (*column.spellings([commonest[0]]), *column.spellings([commonest[1]]))
        return cls(columns=(name,), classes=classes)

    @staticmethod
    def _guess_positive(column: _Column, sides: dict[str, int]) -> str:
        """Of two words, the one that means yes, or that does not mean no, or else the later one."""
        keys = column.distinct
        remedy = f"name the positive one, as in --target {column.name}:binary=VALUE"
        if _numeric(keys):
            column.refuse(keys, "has {}, and either may mean yes", remedy)
        positive = max(keys, key=lambda key: (sides.get(key, 0.5), key))
        word = column.quoted(column.spellings([positive]))
        message = "%s: %s counts as positive in column %s; to change that, %s."
        log.warning(message, column.source, word, column.name, remedy)
        return positive

    def read(self, slides: Sequence[SlideRecord], source: Path | str) -> Floats:
        column = _Column(slides, self.name, source)
        own = {_key(word): side for side, word in enumerate(self.classes)}
        known = _yes_or_no({*own, *column.distinct})
        # Another table may write yes and no where the model's wrote MUT and WT.
        synonyms = {known[key]: side for key, side in own.items() if key in known}
        sides = {key: synonyms[known[key]] for key in known if len(synonyms) == 2} | own
        negative, positive = map(shown, self.classes)
        problem = f"has {{}}, which is neither {negative} nor {positive}"
        column.refuse(column.distinct - {*sides, "-1"}, problem, "correct or empty those cells")
        return column.by_patient(np.array([sides.get(key, np.nan) for key in column.keys]))[:, None]

    def calls(self, reported: Floats) -> dict[str, bool]:
        return {self.name: bool(reported[0] >= self.threshold)}

    def with_threshold(self, reported: Floats, values: Floats) -> Self:
        """For a calibrated score, the prevalence is the cut that maximises Youden's J."""
        return self.model_copy(update={"threshold": float(values.mean())})


class Classes(_Categorical, frozen=True):
    """Exactly one of several classes."""

    kind: Literal["classes"] = "classes"
    ignores_others: bool = False
    """The user chose the classes, so any other value counts as unknown."""

    metrics = (*Target.metrics, "accuracy")

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(f"{self.name}_{each}" for each in self.classes)

    def call_cells(self, calls: Sequence[bool]) -> list[object]:
        return [self.classes[list(calls).index(True)]]

    @classmethod
    def parse(cls, column: _Column, choice: str) -> Self:
        chosen = choice.split(",") if choice else []
        column.check_has(chosen)
        keys = set(map(_key, chosen)) or column.distinct
        column.check_varies(len(keys))
        if len(keys) > MOST_CLASSES:
            cause = f"column {column.name} has {len(keys):,} different values"
            raise InputError(
                column.source, cause, f"group them into {MOST_CLASSES} classes or fewer"
            )
        classes = tuple(column.spellings(keys))
        return cls(columns=(column.name,), classes=classes, ignores_others=bool(choice))

    def read(self, slides: Sequence[SlideRecord], source: Path | str) -> Floats:
        column = _Column(slides, self.name, source)
        numbers = {_key(word): number for number, word in enumerate(self.classes)}
        if not self.ignores_others:
            problem = "has {}, which the model did not learn"
            column.refuse(column.distinct - numbers.keys(), problem, "correct or empty those cells")
        values = [numbers.get(_key(cell), np.nan) for cell in column.cells]
        return column.by_patient(np.array(values, np.float64))[:, None]

    def loss(self, scores: Floats, values: Floats, weights: Floats) -> tuple[float, Floats]:
        chosen, weights = values == np.arange(len(self.classes)), weights.reshape(-1, 1)
        logs = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
        return -float((weights * chosen * logs).sum()), weights * (np.exp(logs) - chosen)

    def link(self, scores: Floats) -> Floats:
        return np.asarray(np.exp(scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True)))

    def unlink(self, reported: Floats) -> Floats:
        return np.asarray(np.log(reported.clip(min=1e-300)))

    def calls(self, reported: Floats) -> dict[str, bool]:
        return {name: bool(n == reported.argmax()) for n, name in enumerate(self.outputs)}


class Number(Target, frozen=True):
    """A quantity, predicted in its own unit."""

    kind: Literal["number"] = "number"

    metrics = ("spearman", "pearson", "mae", "rmse")
    plots = ("scatter",)
    loss_name = "squared error"
    gives_probabilities = False

    @property
    def call_columns(self) -> tuple[str, ...]:
        return ()

    def read(self, slides: Sequence[SlideRecord], source: Path | str) -> Floats:
        column = _Column(slides, self.name, source)
        return column.by_patient(column.numbers())[:, None]

    def strata(self, values: Floats) -> NDArray[np.int64]:
        return np.searchsorted(np.quantile(values, [0.1, 0.3, 0.5, 0.7, 0.9]), values[:, 0])

    def standardised(self, values: Floats) -> tuple[Floats, float, float]:
        scale, offset = float(values.std()) or 1.0, float(values.mean())
        return (values - offset) / scale, scale, offset

    def loss(self, scores: Floats, values: Floats, weights: Floats) -> tuple[float, Floats]:
        gradient = weights.reshape(-1, 1) * (scores - values)
        return float((gradient * (scores - values)).sum()) / 2, gradient


class Survival(Target, frozen=True):
    """A time and whether it ended in the event. The risk is a log hazard ratio (Cox, 1972)."""

    kind: Literal["survival"] = "survival"
    threshold: float = 0.0
    """The training patients' median risk, at which the high-risk group begins."""

    metrics = ("c_index",)
    plots = ("kaplan_meier",)
    loss_name = "Cox's partial likelihood"
    gives_probabilities = False
    has_intercept = False

    @property
    def name(self) -> str:
        return f"survival ({', '.join(self.columns)})"

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("risk",)

    @property
    def call_columns(self) -> tuple[str, ...]:
        return ("risk_group",)

    def call_cells(self, calls: Sequence[bool]) -> list[object]:
        return ["high" if calls[0] else "low"]

    def read(self, slides: Sequence[SlideRecord], source: Path | str) -> Floats:
        time, event = (_Column(slides, name, source) for name in self.columns)
        if "censor" in event.name.casefold():
            cause = f"column {event.name} may have 1 for censored, or 1 for the event"
            raise InputError(source, cause, "give a column named event, with 1 for the event")
        times, sides = time.numbers(), _yes_or_no(event.distinct)
        if (times < 0).any():
            raise time.error("has a negative time", times < 0, "correct or empty those cells")
        remedy = "write 1 for the event and 0 for censored, and name the time's column first"
        event.refuse(event.distinct - sides.keys(), "has {}, which is not 0 or 1", remedy)
        events = np.array([sides.get(key, np.nan) for key in event.keys], np.float64)
        values = np.column_stack([time.by_patient(times), event.by_patient(events)])
        return np.where(np.isnan(values).any(axis=1, keepdims=True), np.nan, values)

    def check(self, slides: Sequence[SlideRecord], source: Path | str) -> None:
        super().check(slides, source)
        column, seen = (
            _Column(slides, self.columns[1], source),
            self.read(slides, source)[:, 1] == 1,
        )
        if (count := column.patients(seen)) < FEWEST_PATIENTS:
            problem = f"needs {FEWEST_PATIENTS} patients with an event to train on, and has {count}"
            raise column.error(problem, seen, "add patients, or choose a commoner event")

    def loss(self, scores: Floats, values: Floats, weights: Floats) -> tuple[float, Floats]:
        """Cox's partial likelihood, with Breslow's treatment of tied times."""
        risks, weights = scores[:, 0] - scores.max(), weights.reshape(-1)
        _, moment = np.unique(values[:, 0], return_inverse=True)
        hazards, events = weights * np.exp(risks), weights * values[:, 1]
        at_risk = np.bincount(moment, hazards)[::-1].cumsum()[::-1].clip(min=1e-300)
        expected = hazards * (np.bincount(moment, events) / at_risk).cumsum()[moment]
        return float(events @ (np.log(at_risk[moment]) - risks)), (expected - events)[:, None]

    def calls(self, reported: Floats) -> dict[str, bool]:
        return {"risk": bool(reported[0] >= self.threshold)}

    def with_threshold(self, reported: Floats, values: Floats) -> Self:
        return self.model_copy(update={"threshold": float(np.median(reported))})


KINDS: dict[str, type[Target]] = {
    "labels": Labels,
    "binary": Binary,
    "classes": Classes,
    "number": Number,
    "survival": Survival,
}
AnyTarget = Annotated[Labels | Binary | Classes | Number | Survival, Field(discriminator="kind")]
"""For a field of a stored file."""


def parse_target(
    slides: Sequence[SlideRecord],
    source: Path | str,
    target: str | None = None,
    survival: str | None = None,
) -> Target:
    """The target that the user's option names, with its kind and classes taken from `slides`.

    Args:
        target: `COLUMN`, `COLUMN:kind`, `COLUMN:binary=POSITIVE` or `COLUMN:classes=A,B,C`.
        survival: `TIME_COLUMN,EVENT_COLUMN`.
    """
    if (target is None) == (survival is None):
        raise InputError(
            "--target and --survival", "a model learns one outcome", "give one of them"
        )
    if target is None:
        names = tuple(name.strip() for name in str(survival).split(","))
        if len(set(map(column_name, names))) != 2 or len(names) != 2:
            raise InputError("--survival", "needs two columns", "write TIME_COLUMN,EVENT_COLUMN")
        return Survival(columns=names)
    name, kind, choice = target.strip(), "", ""
    if found := re.fullmatch(r"(.+?) *: *(binary|classes|number) *(?:=(.*))?", name, re.I):
        name, kind, choice = found[1], found[2].lower(), (found[3] or "").strip()
    elif ":" in name and slides and column_name(name) not in slides[0].cells:
        cause = f"{shown(name.rpartition(':')[2])} is not a kind of target"
        raise InputError("--target", cause, "write binary, classes or number after the colon")
    column = _Column(slides, name, source)
    parsed = KINDS[kind or _only_kind(column)].parse(column, choice)
    names = tuple(map(column_name, (*parsed.outputs, *parsed.call_columns, *_RESERVED)))
    if clashes := sorted(each for each, count in Counter(names).items() if count > 1):
        cause = f"column {name} would give the predictions two columns called {clashes[0]}"
        raise InputError(source, cause, "rename that column, or spell each class in one way")
    return parsed


def _only_kind(column: _Column) -> str:
    """The kind of a column whose values allow one reading."""
    keys = column.distinct
    if len(keys) < 2 or _yes_or_no(keys).keys() == keys:
        return "binary"
    known = [key for key in column.keys if key]
    numeric = _numeric(keys)
    if len(keys) == 2 or len(numeric) <= len(keys) / 2:
        return "classes"
    if all(map(_CODE.fullmatch, numeric)) and len(keys) <= len(known) / 2:
        remedy = f"give --target {column.name}:classes or {column.name}:number"
        problem = f"has {column.quoted(column.spellings(keys))}, which may be classes or numbers"
        raise column.error(problem, (key not in {*numeric, ""} for key in column.keys), remedy)
    return "number"


def fit_linear(
    target: Target, features: Floats, values: Floats, weights: Floats, penalty: float
) -> tuple[Floats, Floats]:
    """Minimise the target's loss plus `penalty` / 2 times the squared slopes.

    Returns the slopes, (features, outputs), and the biases, (outputs,).
    """
    from scipy.optimize import minimize

    values, scale, offset = target.standardised(values)
    design = np.column_stack([features, np.ones(len(features))])
    penalties = np.append(np.full(features.shape[1], penalty), 1e-6)[:, None]

    def cost(flat: Floats) -> tuple[float, Floats]:
        parameters = flat.reshape(design.shape[1], -1)
        loss, gradient = target.loss(design @ parameters, values, weights)
        pull = penalties * parameters
        return loss + float((pull * parameters).sum()) / 2, (design.T @ gradient + pull).ravel()

    start = np.zeros(design.shape[1] * len(target.outputs))
    fitted = minimize(cost, start, jac=True, method="L-BFGS-B").x.reshape(design.shape[1], -1)
    return fitted[:-1] * scale, fitted[-1] * scale + offset
