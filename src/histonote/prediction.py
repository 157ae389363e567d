"""A model's answer for one slide, and the table of such answers."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.errors import Failures, InputError
from histonote.labels import Label, parse_label
from histonote.scheme import Scheme
from histonote.tables import Row, Table, id_key, read_table, write_table

log = logging.getLogger(__name__)

PREDICTIONS_FILE = "predictions.csv"


@dataclass(frozen=True)
class Prediction:
    slide_id: str
    probabilities: Mapping[str, float]
    calls: Mapping[str, bool]

    def given(self, child: str, parent: str) -> float:
        """P(child | parent) = P(child) / P(parent), capped at 1.

        The cap is needed because the paper's models can put a child above its parent.
        """
        joint, prior = self.probabilities[child], self.probabilities[parent]
        return min(1.0, joint / prior) if prior else float(joint > 0)


def write_predictions(
    path: Path, predictions: Iterable[Prediction], labels: Sequence[str], scheme: Scheme
) -> None:
    pairs = scheme.parents(labels).items()
    columns = [
        "slide_id",
        *labels,
        *(f"{name}_call" for name in labels),
        *(f"{child}_given_{parent}" for child, parent in pairs),
    ]
    rows = (
        [
            prediction.slide_id,
            *(f"{prediction.probabilities[name]:.9g}" for name in labels),
            *(int(prediction.calls[name]) for name in labels),
            *(f"{prediction.given(child, parent):.9g}" for child, parent in pairs),
        ]
        for prediction in predictions
    )
    write_table(path, columns, rows)


def read_predictions(path: Path, labels: Sequence[str], failures: Failures) -> list[Prediction]:
    """Read the columns of those `labels` that the table has. Faulty rows go to `failures`."""
    table = read_table(path, "slide_id")
    names = [name for name in labels if name in table.columns]
    if not names:
        cause = f"has no column for any of {', '.join(labels)}"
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
                cause = f"slide {new.slide_id} has two different predictions"
                raise table.error(row, cause, "keep one of them")
        except InputError as error:
            failures.add(error)
    return [each for each in predictions.values() if each.slide_id not in disputed]


def _prediction(table: Table, row: Row, names: Sequence[str]) -> Prediction:
    table.check_fit(row)
    probabilities, calls = {}, {}
    for name in names:
        probabilities[name] = _number(row.cells[name])
        if not 0 <= probabilities[name] <= 1:
            cause = f"{row.cells[name][:20]!r} in column {name} is no probability"
            raise table.error(row, cause, "write a number from 0 to 1")
        cell = row.cells.get(f"{name}_call", str(probabilities[name] >= 0.5))
        call = parse_label(cell)
        if call is None or call is Label.UNKNOWN:
            cause = f"{cell[:20]!r} in column {name}_call is no call"
            raise table.error(row, cause, "write 1 or 0")
        calls[name] = call is not Label.ABSENT
    return Prediction(id_key(row.cells["slide_id"]), probabilities, calls)


def _number(cell: str) -> float:
    """NaN for what is no number. Below 1, a comma can only be a decimal mark."""
    try:
        return float(cell.replace(",", ".").removesuffix("%")) / (100 if "%" in cell else 1)
    except ValueError:
        return math.nan
