"""A model's answer for one slide, and the table of such answers."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from histonote.cohort import check_row
from histonote.errors import Failures, InputError
from histonote.io.tables import (
    Row,
    Table,
    id_key,
    listed,
    parse_number,
    read_table,
    shown,
    write_table,
)
from histonote.scheme import Label, Scheme, parse_label

log = logging.getLogger(__name__)

PREDICTIONS_FILE = "predictions.csv"
_PREDOMINANT = "_predominant"

MEMBERS_DISAGREE = "members_disagree"
UNFAMILIAR_FEATURES = "unfamiliar_features"


@dataclass(frozen=True)
class Prediction:
    """One slide's row of `predictions.csv`. The mappings are by label."""

    slide_id: str
    probabilities: Mapping[str, float]
    calls: Mapping[str, bool]
    conditionals: Mapping[str, float] = field(default_factory=dict)
    """P(child | its parent), by child."""
    predominant: Mapping[str, str] = field(default_factory=dict)
    """The predominant child, by parent. A parent that is not called has none."""
    flags: tuple[str, ...] = ()
    """Reasons for doubt: "members_disagree" and "unfamiliar_features"."""
    out_of_fold: bool = False
    """The patient was trained on, and only the members that never saw them have answered."""

    def given(self, child: str, parent: str) -> float:
        """P(child | parent): as stored, or else P(child) / P(parent), capped at 1.

        The cap is needed because the paper's models can put a child above its parent.
        """
        if child in self.conditionals:
            return self.conditionals[child]
        joint, prior = self.probabilities[child], self.probabilities[parent]
        return min(1.0, joint / prior) if prior else float(joint > 0)


def write_predictions(
    path: Path,
    predictions: Iterable[Prediction],
    labels: Sequence[str],
    scheme: Scheme,
    *,
    out_of_fold: bool = False,
    ranks_only: Sequence[str] = (),
) -> None:
    """Write the table.

    Args:
        out_of_fold: Add the column of that name.
        ranks_only: The labels whose scores are not calibrated. A column repeats them in each row,
            so that the warning travels with the numbers.
    """
    pairs = scheme.parents(labels).items()
    families = scheme_families(scheme, labels)
    columns = [
        "slide_id",
        *labels,
        *(f"{name}_call" for name in labels),
        *(f"{child}_given_{parent}" for child, parent in pairs),
        *(f"{parent}{_PREDOMINANT}" for parent in families),
        "flags",
        *(["ranks_only"] if ranks_only else []),
        *(["out_of_fold"] if out_of_fold else []),
    ]
    rows = (
        [
            prediction.slide_id,
            *(f"{prediction.probabilities[name]:.9g}" for name in labels),
            *(int(prediction.calls[name]) for name in labels),
            *(f"{prediction.given(child, parent):.9g}" for child, parent in pairs),
            *(prediction.predominant.get(parent, "") for parent in families),
            ";".join(prediction.flags),
            *([";".join(ranks_only)] if ranks_only else []),
            *([int(prediction.out_of_fold)] if out_of_fold else []),
        ]
        for prediction in predictions
    )
    write_table(path, columns, rows)


def scheme_families(scheme: Scheme, labels: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Each parent, in `labels` or not, that has two or more children there, and those children."""
    found = {
        parent: tuple(name for name in labels if scheme.labels[name].parent == parent)
        for parent in scheme.labels
    }
    return {parent: children for parent, children in found.items() if len(children) > 1}


def read_ranks_only(path: Path) -> tuple[str, ...]:
    """The labels whose scores, as the table says, only rank."""
    rows = read_table(path, "slide_id").rows
    return _items(rows[0].cells.get("ranks_only", "")) if rows else ()


def read_predictions(path: Path, labels: Sequence[str], failures: Failures) -> list[Prediction]:
    """Read the columns of those `labels` that the table has. Faulty rows go to `failures`."""
    table = read_table(path, "slide_id")
    names = [name for name in labels if name in table.columns]
    if not names:
        cause = f"has no column for any of {', '.join(labels)} (found {listed(table.columns)})"
        raise InputError(path, cause, f"give the {PREDICTIONS_FILE} that predict wrote")
    if absent := [name for name in labels if name not in names]:
        log.warning("%s: no column for %s, so that is not scored.", path, ", ".join(absent))
    if uncalled := [name for name in names if f"{name}_call" not in table.columns]:
        log.warning(
            "%s: no call column for %s, so 0.5 is the threshold.", path, ", ".join(uncalled)
        )

    predictions: dict[str, Prediction] = {}
    disputed = set()
    for row in table.rows:
        try:
            new = _prediction(table, row, names)
            if predictions.setdefault(new.slide_id, new) != new:
                disputed.add(new.slide_id)
                cause = f"slide {shown(new.slide_id)} has two different predictions"
                raise table.error(row, cause, "keep one of them")
        except InputError as error:
            failures.add(error)
    return [each for each in predictions.values() if each.slide_id not in disputed]


def _prediction(table: Table, row: Row, names: Sequence[str]) -> Prediction:
    check_row(table, row, "slide_id")
    probabilities = {name: _probability(table, row, name) for name in names}
    calls = {name: _truth(table, row, f"{name}_call", probabilities[name] >= 0.5) for name in names}
    filled = {column: cell for column, cell in row.cells.items() if cell}
    conditionals = {
        child: _probability(table, row, column)
        for column in filled
        if (child := column.partition("_given_")[0]) in names and column not in names
    }
    predominant = {
        column.removesuffix(_PREDOMINANT): cell.lower()
        for column, cell in filled.items()
        if column.endswith(_PREDOMINANT) and cell.lower() in names
    }
    return Prediction(
        id_key(row.cells["slide_id"]),
        probabilities,
        calls,
        conditionals,
        predominant,
        _items(row.cells.get("flags", "")),
        "out_of_fold" in filled and _truth(table, row, "out_of_fold", False),
    )


def _probability(table: Table, row: Row, column: str) -> float:
    value = parse_number(row.cells[column])
    if not 0 <= value <= 1:
        cause = f"{shown(row.cells[column])} in column {column} is no probability"
        raise table.error(row, cause, "write a number from 0 to 1")
    return value


def _truth(table: Table, row: Row, column: str, default: bool) -> bool:
    cell = row.cells.get(column, str(default))
    value = parse_label(cell)
    if value is None or value is Label.UNKNOWN:
        raise table.error(row, f"{shown(cell)} in column {column} is no call", "write 1 or 0")
    return value is not Label.ABSENT


def _items(cell: str) -> tuple[str, ...]:
    return tuple(cell.replace(";", " ").split())
