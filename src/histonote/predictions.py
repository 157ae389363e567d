"""A model's answer for a slide or a patient, and the tables of such answers."""

import dataclasses
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from histonote.cohort import check_row
from histonote.errors import Failures, InputError
from histonote.io.ids import patient_key
from histonote.io.tables import (
    Row,
    Table,
    TableLike,
    column_name,
    id_key,
    listed,
    parse_number,
    read_table,
    shown,
)
from histonote.scheme import Label, Scheme, parse_label
from histonote.targets import Labels, Target

log = logging.getLogger(__name__)

PREDICTIONS_FILE, PATIENTS_FILE = "predictions.csv", "patients.csv"
OUT_OF_FOLD_FILE, REPEATS_FILE = "out_of_fold.csv", "out_of_fold.repeats.csv"
_PREDOMINANT, _LINEAR = "_predominant", "linear_"

MEMBERS_DISAGREE = "members_disagree"
UNFAMILIAR_FEATURES = "unfamiliar_features"
OTHER_STAIN = "other_stain"


@dataclass(frozen=True)
class Prediction:
    """One row of `predictions.csv` or `patients.csv`. The mappings are by score column."""

    slide_id: str
    probabilities: Mapping[str, float]
    """Empty for a number or a risk, which are in `values`."""
    calls: Mapping[str, bool]
    """For survival, whether the patient is in the high-risk group."""
    conditionals: Mapping[str, float] = field(default_factory=dict)
    """P(child | its parent), by child."""
    predominant: Mapping[str, str] = field(default_factory=dict)
    """The predominant child, by parent, where the model can name one."""
    flags: tuple[str, ...] = ()
    """Reasons for doubt: "members_disagree", "unfamiliar_features" and "other_stain"."""
    out_of_fold: bool = False
    """The slide was answered only by those of the ensemble's models that did not train on it."""
    values: Mapping[str, float] = field(default_factory=dict)
    linear: Mapping[str, float] = field(default_factory=dict, repr=False)
    """What a linear model on the slide's mean features says, for comparison."""
    patient_id: str = ""
    """Empty where nothing names the patient."""
    fold: int | None = field(default=None, repr=False)
    repeat: int | None = field(default=None, repr=False)
    """Set only on the rows that keep the repeats of cross-validation apart."""
    slides: int = field(default=1, repr=False)
    """How many slides a patient's prediction rests on."""

    @property
    def scores(self) -> Mapping[str, float]:
        """The probabilities or the values, whichever the target has."""
        return self.probabilities or self.values

    def given(self, child: str, parent: str) -> float:
        """P(child | parent): as stored, or else P(child) / P(parent), capped at 1.

        The cap is needed because Batchkala et al.'s networks can put a child above its parent.
        """
        if child in self.conditionals:
            return self.conditionals[child]
        joint, prior = self.probabilities[child], self.probabilities[parent]
        return min(1.0, joint / prior) if prior else float(joint > 0)


def from_scores(slide_id: str, target: Target, reported: Sequence[float]) -> Prediction:
    """The prediction of a column or of survival, from a value for each output."""
    scores = dict(zip(target.outputs, map(float, reported), strict=True))
    probabilities, values = (scores, {}) if target.gives_probabilities else ({}, scores)
    return Prediction(slide_id, probabilities, target.calls(np.array(reported)), values=values)


def by_patient(
    predictions: Iterable[Prediction], target: Target, patient_of: Mapping[str, str] | None = None
) -> list[Prediction]:
    """One prediction for each patient, whose id is in `slide_id` too.

    A column's value is predicted from the mean of the slides' scores, before the link. A scheme's
    label belongs to slides, so a patient has it if any slide has. The same goes for flags.

    Args:
        patient_of: By slide id; by default each prediction's own `patient_id`. A slide without a
            patient stands for itself.
    """
    groups: dict[tuple[bool, str], list[Prediction]] = defaultdict(list)
    names: dict[tuple[bool, str], str] = {}
    for each in predictions:
        name = each.patient_id if patient_of is None else patient_of.get(each.slide_id, "")
        key = (bool(name), patient_key(name) or each.slide_id)
        names.setdefault(key, name or each.slide_id)
        groups[key].append(each)
    return [_pooled(names[key], slides, target) for key, slides in groups.items()]


def _pooled(patient: str, slides: Sequence[Prediction], target: Target) -> Prediction:
    pooled = slides[0]
    if len(slides) > 1:
        pooled = _any_slide(slides) if isinstance(target, Labels) else _mean_slide(slides, target)
    flags = tuple(dict.fromkeys(flag for each in slides for flag in each.flags))
    return dataclasses.replace(
        pooled,
        slide_id=patient,
        patient_id=patient,
        slides=len(slides),
        flags=flags,
        predominant={} if flags else pooled.predominant,
        out_of_fold=all(each.out_of_fold for each in slides),
        fold=slides[0].fold,
        repeat=slides[0].repeat,
    )


def _mean_slide(slides: Sequence[Prediction], target: Target) -> Prediction:
    def mean(rows: Iterable[Mapping[str, float]]) -> list[float]:
        reported = np.array([[row[name] for name in target.outputs] for row in rows])
        return list(map(float, target.link(target.unlink(reported).mean(axis=0))))

    pooled = from_scores("", target, mean(each.scores for each in slides))
    if all(each.linear for each in slides):
        linear = zip(target.outputs, mean(each.linear for each in slides), strict=True)
        pooled = dataclasses.replace(pooled, linear=dict(linear))
    if all(each.calls == slides[0].calls for each in slides):  # whatever threshold made them
        pooled = dataclasses.replace(pooled, calls=slides[0].calls)
    return pooled


def _any_slide(slides: Sequence[Prediction]) -> Prediction:
    first = slides[0]
    # A child's conditional comes from the slide on which the child is most probable.
    best = {n: max(slides, key=lambda each: each.probabilities[n]) for n in first.probabilities}
    named = [pair for each in slides for pair in each.predominant.items()]
    return Prediction(
        "",
        {name: slide.probabilities[name] for name, slide in best.items()},
        {name: any(each.calls[name] for each in slides) for name in first.calls},
        {
            name: slide.conditionals[name]
            for name, slide in best.items()
            if name in slide.conditionals
        },
        dict(
            sorted(named, key=lambda pair: named.count(pair) + best[pair[1]].probabilities[pair[1]])
        ),
        linear={name: max(each.linear.get(name, 0.0) for each in slides) for name in first.linear},
    )


def scheme_families(scheme: Scheme, labels: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Each parent, in `labels` or not, that has two or more children there, and those children."""
    found = {
        parent: tuple(name for name in labels if scheme.labels[name].parent == parent)
        for parent in scheme.labels
    }
    return {parent: children for parent, children in found.items() if len(children) > 1}


def _as_target(labels: Target | Sequence[str]) -> Target:
    return labels if isinstance(labels, Target) else Labels(columns=tuple(labels))


def tabulate(
    predictions: Sequence[Prediction],
    labels: Target | Sequence[str],
    scheme: Scheme | None,
    *,
    out_of_fold: bool = False,
    ranks_only: Sequence[str] = (),
    patients: bool = False,
) -> tuple[list[str], list[list[object]]]:
    """The columns and the rows of a table of predictions.

    Args:
        labels: The target, or the names of the scheme's labels.
        out_of_fold: Add the column of that name, even if no row is.
        ranks_only: The outputs whose scores are not calibrated. A column repeats them in each row,
            so that the warning travels with the numbers.
        patients: The rows are those of `by_patient`.
    """
    target = _as_target(labels)
    names = target.outputs
    pairs = scheme.parents(names).items() if scheme else {}.items()
    families = scheme_families(scheme, names) if scheme else {}

    def cells(each: Prediction) -> dict[str, object]:
        calls = target.call_cells([each.calls[name] for name in names if name in each.calls])
        optional: dict[str, object] = {
            "ranks_only": ";".join(ranks_only),
            "out_of_fold": int(each.out_of_fold),
            "fold": each.fold,
            "repeat": each.repeat,
            "patient_id": each.patient_id,
        }
        return {
            **({"patient_id": each.patient_id, "slides": each.slides} if patients else {}),
            **({} if patients else {"slide_id": each.slide_id}),
            **{name: _rounded(each.scores[name]) for name in names},
            **dict(zip(target.call_columns, calls, strict=True)),
            **{f"{child}_given_{up}": _rounded(each.given(child, up)) for child, up in pairs},
            **{parent + _PREDOMINANT: each.predominant.get(parent, "") for parent in families},
            "flags": ";".join(each.flags),
            **{name: cell for name, cell in optional.items() if used[name]},
            **{_LINEAR + name: _rounded(score) for name, score in each.linear.items()},
        }

    used = {
        "ranks_only": bool(ranks_only),
        "out_of_fold": out_of_fold or any(each.out_of_fold for each in predictions),
        "fold": any(each.fold is not None for each in predictions),
        "repeat": any(each.repeat is not None for each in predictions),
        "patient_id": any(each.patient_id for each in predictions),
    }
    rows = list(map(cells, predictions))
    columns = list(rows[0]) if rows else ["slide_id", *names, *target.call_columns, "flags"]
    return columns, [[row.get(name) for name in columns] for row in rows]


def _rounded(value: float) -> float:
    return float(f"{value:.9g}")


def _as_table(source: TableLike | Table) -> Table:
    return source if isinstance(source, Table) else read_table(source, "slide_id")


def read_ranks_only(source: TableLike | Table) -> tuple[str, ...]:
    """The outputs whose scores, as the table says, only rank."""
    rows = _as_table(source).rows
    cell = rows[0].cells.get("ranks_only", "") if rows else ""
    return tuple(filter(None, map(str.strip, cell.split(";"))))


def read_predictions(
    source: TableLike | Table, labels: Target | Sequence[str], failures: Failures
) -> list[Prediction]:
    """Read a target's columns, or those of the scheme's `labels` that the table has.

    Faulty rows go to `failures`.
    """
    table, target = _as_table(source), _as_target(labels)
    absent = [name for name in target.outputs if column_name(name) not in table.columns]
    if absent and (len(absent) == len(target.outputs) or not isinstance(target, Labels)):
        cause = f"has no column for {' or '.join(absent)} (found {listed(table.columns)})"
        raise InputError(table.place, cause, f"give the {PREDICTIONS_FILE} that predict wrote")
    if absent:
        log.warning("%s: no column for %s, so that is not scored.", table.place, ", ".join(absent))
        target = Labels(columns=tuple(name for name in target.outputs if name not in absent))
    uncalled = [name for name in target.call_columns if column_name(name) not in table.columns]
    if uncalled and target.gives_probabilities:
        message = "%s: has no column %s, so the most probable answer is the call."
        log.warning(message, table.place, ", ".join(uncalled))

    predictions: dict[tuple[str, int | None], Prediction] = {}
    reader, disputed = _RowReader(table, target), set()
    for row in table.rows:
        try:
            new = reader.read(row)
            if predictions.setdefault((new.slide_id, new.repeat), new) != new:
                disputed.add(new.slide_id)
                cause = f"slide {shown(new.slide_id)} has two different predictions"
                raise table.error(row, cause, "keep one of them")
        except InputError as error:
            failures.add(error)
    return [each for each in predictions.values() if each.slide_id not in disputed]


def read_repeats(
    table: Path, labels: Target | Sequence[str], failures: Failures
) -> list[list[Prediction]]:
    """Each repeat's own predictions, if `table` is an out-of-fold table of several repeats."""
    path = table.with_name(REPEATS_FILE)
    if table.name not in (OUT_OF_FOLD_FILE, REPEATS_FILE) or not path.is_file():
        return []
    repeats = defaultdict(list)
    for each in read_predictions(path, labels, failures):
        repeats[each.repeat].append(each)
    return list(repeats.values())


class _RowReader:
    """Reads the rows of one table. What each column holds is worked out once, from the header."""

    def __init__(self, table: Table, target: Target) -> None:
        self.table, self.target, self.names = table, target, target.outputs
        self.scores = {name: column_name(name) for name in self.names}
        self.linear = {name: column_name(_LINEAR + name) for name in self.names}
        self.calls = list(map(column_name, target.call_columns))
        self.conditionals = {
            column: child
            for column in table.columns
            if (child := column.partition("_given_")[0]) in self.names and column not in self.names
        }
        self.predominant = [column for column in table.columns if column.endswith(_PREDOMINANT)]

    def read(self, row: Row) -> Prediction:
        check_row(self.table, row, "slide_id")
        cells, is_probability = row.cells, self.target.gives_probabilities
        scores = self._numbers(row, self.scores)
        has_linear = all(map(cells.get, self.linear.values()))
        return Prediction(
            id_key(cells["slide_id"]),
            probabilities=scores if is_probability else {},
            values={} if is_probability else scores,
            calls=self._calls(row, scores),
            conditionals=self._numbers(
                row, {child: column for column, child in self.conditionals.items() if cells[column]}
            ),
            predominant={
                column.removesuffix(_PREDOMINANT): child
                for column in self.predominant
                if (child := cells[column].lower()) in self.names
            },
            flags=tuple(cells.get("flags", "").replace(";", " ").split()),
            out_of_fold=bool(cells.get("out_of_fold")) and self._truth(row, "out_of_fold"),
            linear=self._numbers(row, self.linear) if has_linear else {},
            patient_id=id_key(cells.get("patient_id", "")),
            fold=_whole_number(cells.get("fold")),
            repeat=_whole_number(cells.get("repeat")),
        )

    def _numbers(self, row: Row, columns: Mapping[str, str]) -> dict[str, float]:
        """The row's scores, by the names that `columns` maps to the table's."""
        numbers, is_probability = {}, self.target.gives_probabilities
        for name, column in columns.items():
            numbers[name] = value = parse_number(row.cells[column])
            if not (0 <= value <= 1 if is_probability else math.isfinite(value)):
                wanted = "a number from 0 to 1" if is_probability else "a number"
                cause = f"{shown(row.cells[column])} in column {column} is not {wanted}"
                raise self.table.error(row, cause, "correct it")
        return numbers

    def _calls(self, row: Row, scores: Mapping[str, float]) -> Mapping[str, bool]:
        """The table's own calls. Where it has none, those that follow from the scores."""
        if self.target.kind in ("labels", "binary"):
            return {
                name: self._truth(row, column) if column in row.cells else scores[name] >= 0.5
                for name, column in zip(self.names, self.calls, strict=True)
            }
        # The one call column holds a word: try each answer that the target could have written.
        for column in filter(row.cells.get, self.calls):
            for choice in (*self.names, *[None] * (len(self.names) == 1)):
                calls = {name: name == choice for name in self.names}
                [word] = self.target.call_cells(list(calls.values()))
                if column_name(str(word)) == column_name(row.cells[column]):
                    return calls
            raise self._no_call(row, column)
        return self.target.calls(np.array([*scores.values()]))

    def _truth(self, row: Row, column: str) -> bool:
        value = parse_label(row.cells[column])
        if value is None or value is Label.UNKNOWN:
            raise self._no_call(row, column)
        return value is not Label.ABSENT

    def _no_call(self, row: Row, column: str) -> InputError:
        cause = f"{shown(row.cells[column])} in column {column} is not a valid call"
        return self.table.error(row, cause, "correct it, or remove the column")


def _whole_number(cell: str | None) -> int | None:
    return int(value) if cell and (value := parse_number(cell)).is_integer() else None
