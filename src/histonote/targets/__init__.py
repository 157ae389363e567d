"""What a model learns: the scheme's labels, a column of a table, or the time to an event.

Each kind of target is one entry of `KINDS`. It reads its own cells, and brings its loss, the scale
of its predictions, and the names of its metrics and plots. A column's value belongs to the patient.
The losses are plain NumPy, so the network, the linear models and the calibration all share them.
"""

import logging
import re
import shlex
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from histonote.cohort import SlideRecord
from histonote.errors import InputError
from histonote.io.columns import split_columns
from histonote.io.tables import column_name, shown
from histonote.targets.cells import FEWEST_PATIENTS as FEWEST_PATIENTS
from histonote.targets.cells import Column, cell_key, numeric_keys, several, yes_or_no
from histonote.targets.cells import Floats as Floats
from histonote.targets.follow_up import read_follow_up

log = logging.getLogger(__name__)

MOST_CLASSES = 50
_CODE = re.compile(r"-?\d|10|99")
"""Whole numbers that may stand for classes."""
_RESERVED = ("slide_id", "patient_id", "slides", "flags", "ranks_only", "fold", "repeat")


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
    def parse(cls, column: Column, choice: str) -> Self:
        """The target that a column holds. `choice` is what follows `=` in the user's option."""
        return cls.model_validate({"columns": (column.name,)})

    @abstractmethod
    def read(self, slides: Sequence[SlideRecord], source: Path | str) -> Floats:
        """The true values, a row for each slide, with NaN where they are unknown."""

    def check(self, slides: Sequence[SlideRecord], source: Path | str) -> None:
        """Raise unless these slides hold enough to learn from."""
        column = Column(slides, self.columns[0], source)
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
        column, values = Column(slides, self.name, source), self.read(slides, source)[:, 0]
        sizes = [column.patients(values == number) for number in range(len(self.classes))]
        if small := [number for number, size in enumerate(sizes) if size < FEWEST_PATIENTS]:
            named = several(f"{column.quoted([self.classes[n]])} has {sizes[n]}" for n in small)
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
    def parse(cls, column: Column, choice: str) -> Self:
        keys, name = column.distinct, column.name
        column.check_has([choice] if choice else [])
        column.check_varies(len(keys))
        sides = yes_or_no(keys)
        if len(keys) == 2 and len(sides) < 2:
            positive = cell_key(choice) or cls._guess_positive(column, sides)
            sides = {key: int(key == positive) for key in keys}
        elif sides.get(cell_key(choice)) == 0:
            sides = {key: 1 - side for key, side in sides.items()}
        others = keys - {*sides, "-1"}  # -1 is unknown, as it is for a label
        remedy = f"correct or empty those cells, or give --target {name}:classes"
        column.refuse(others, "has {}, which is neither yes nor no", remedy)
        column.check_varies(len(set(sides.values())))
        commonest = {sides[key]: key for key in sorted(sorted(sides), key=column.keys.count)}
        classes = (*column.spellings([commonest[0]]), *column.spellings([commonest[1]]))
        return cls(columns=(name,), classes=classes)

    @staticmethod
    def _guess_positive(column: Column, sides: dict[str, int]) -> str:
        """Of two words, the one that means yes, or that does not mean no, or else the later one."""
        keys = column.distinct
        remedy = f"name the positive one, as in --target {column.name}:binary=VALUE"
        if numeric_keys(keys):
            column.refuse(keys, "has {}, and either may mean yes", remedy)
        positive = max(keys, key=lambda key: (sides.get(key, 0.5), key))
        word = column.quoted(column.spellings([positive]))
        message = "%s: %s counts as positive in column %s; to change that, %s."
        log.warning(message, column.source, word, column.name, remedy)
        return positive

    def read(self, slides: Sequence[SlideRecord], source: Path | str) -> Floats:
        column = Column(slides, self.name, source)
        own = {cell_key(word): side for side, word in enumerate(self.classes)}
        known = yes_or_no({*own, *column.distinct})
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
    def parse(cls, column: Column, choice: str) -> Self:
        chosen = choice.split(",") if choice else []
        column.check_has(chosen)
        keys = set(map(cell_key, chosen)) or column.distinct
        column.check_varies(len(keys))
        if len(keys) > MOST_CLASSES:
            cause = f"column {column.name} has {len(keys):,} different values"
            raise InputError(
                column.source, cause, f"group them into {MOST_CLASSES} classes or fewer"
            )
        classes = tuple(column.spellings(keys))
        return cls(columns=(column.name,), classes=classes, ignores_others=bool(choice))

    def read(self, slides: Sequence[SlideRecord], source: Path | str) -> Floats:
        column = Column(slides, self.name, source)
        numbers = {cell_key(word): number for number, word in enumerate(self.classes)}
        if not self.ignores_others:
            problem = "has {}, which the model did not learn"
            column.refuse(column.distinct - numbers.keys(), problem, "correct or empty those cells")
        values = [numbers.get(cell_key(cell), np.nan) for cell in column.cells]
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
        column = Column(slides, self.name, source)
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
        return read_follow_up(*(Column(slides, name, source) for name in self.columns))

    def check(self, slides: Sequence[SlideRecord], source: Path | str) -> None:
        super().check(slides, source)
        column, seen = (
            Column(slides, self.columns[1], source),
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
        names = tuple(split_columns(str(survival), slides[0].cells if slides else ()))
        if len(set(map(column_name, names))) != 2 or len(names) != 2:
            raise InputError("--survival", "needs two columns", "write TIME_COLUMN,EVENT_COLUMN")
        return Survival(columns=names)
    name, kind, choice = target.strip(), "", ""
    if found := re.fullmatch(r"(.+?) *: *(binary|classes|number) *(?:=(.*))?", name, re.I):
        name, kind, choice = found[1], found[2].lower(), (found[3] or "").strip()
    elif ":" in name and slides and column_name(name) not in slides[0].cells:
        cause = f"{shown(name.rpartition(':')[2])} is not a kind of target"
        raise InputError("--target", cause, "write binary, classes or number after the colon")
    column = Column(slides, name, source)
    parsed = KINDS[kind or _only_kind(column)].parse(column, choice)
    names = tuple(map(column_name, (*parsed.outputs, *parsed.call_columns, *_RESERVED)))
    if clashes := sorted(each for each, count in Counter(names).items() if count > 1):
        cause = f"column {name} would give the predictions two columns called {clashes[0]}"
        raise InputError(source, cause, "rename that column, or spell each class in one way")
    return parsed


def _only_kind(column: Column) -> str:
    """The kind of a column whose values allow one reading."""
    keys = column.distinct
    sides, numeric = yes_or_no(keys), numeric_keys(keys)
    against_no = len(keys) == 2 and 0 in sides.values() and not numeric  # as L858R against WT
    if len(keys) < 2 or sides.keys() == keys or against_no or keys == {"1", "-1"}:
        return "binary"
    known = [key for key in column.keys if key]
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
    from threadpoolctl import threadpool_limits

    values, scale, offset = target.standardised(values)
    design = np.column_stack([features, np.ones(len(features))])
    penalties = np.append(np.full(features.shape[1], penalty), 1e-6)[:, None]

    def cost(flat: Floats) -> tuple[float, Floats]:
        parameters = flat.reshape(design.shape[1], -1)
        loss, gradient = target.loss(design @ parameters, values, weights)
        pull = penalties * parameters
        return loss + float((pull * parameters).sum()) / 2, (design.T @ gradient + pull).ravel()

    start = np.zeros(design.shape[1] * len(target.outputs))
    # The matrices are small, so NumPy's and SciPy's threads would only wait for each other.
    with threadpool_limits(1, "blas"):
        fitted = minimize(cost, start, jac=True, method="L-BFGS-B").x.reshape(design.shape[1], -1)
    return fitted[:-1] * scale, fitted[-1] * scale + offset
