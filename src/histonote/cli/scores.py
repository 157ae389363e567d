"""Figures as plain tables."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from histonote.errors import printable

if TYPE_CHECKING:
    from histonote.evaluation.figures import Estimate, Figures
    from histonote.evaluation.metrics import Scores


def columns(rows: Iterable[Sequence[object]]) -> str:
    """The first column to the left, and the others to the right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip()
        for name, *rest in cells
    )


def scores_table(scores: "Scores") -> str:
    rows = [
        (name, _number(each.auc), each.positives, each.negatives, each.unknown)
        for name, each in scores.labels.items()
    ]
    return (
        f"Subset accuracy {scores.subset_accuracy:.3f}: "
        f"{scores.correct} of {scores.slides} slides have every known label right\n"
    ) + columns([("label", "AUC", "positives", "negatives", "unknown"), *rows])


def figures_table(predictors: Mapping[str, "Figures"], subset: str = "Subset accuracy") -> str:
    """A row for each figure, and a column for each predictor. Only "model" has intervals."""
    first = next(iter(predictors.values()))

    def row(title: str, pick: Callable[["Figures"], "Estimate"], given: bool = False) -> list[str]:
        cells = []
        for name, figures in predictors.items():
            figure = pick(figures)
            cells.append("given" if given and name == "parent_only" else _number(figure.value))
            if name == "model":
                cells.append("{:.3f}-{:.3f}".format(*figure.interval) if figure.interval else "")
        return [title, f"{pick(first).count} of {pick(first).total}", *cells]

    header = ["", "count"]
    for name in predictors:
        header += [name, "95% interval"] if name == "model" else [name.replace("_", " ")]
    rows = [header, row(subset, lambda figures: figures.subset_accuracy)]
    for field, title in _AUCS.items():
        by_label = getattr(first, field)
        if field != "auc" and all(figure.value is None for figure in by_label.values()):
            continue
        rows.append([title] + [""] * (len(header) - 1))
        for label in by_label:
            given = field == "auc" and label not in first.presence_auc
            rows.append(row(f"  {label}", _picker(field, label), given))
    return columns(rows)


_AUCS = {
    "auc": "AUC",
    "within_parent_auc": "Within-parent AUC",
    "within_parent_macro_auc": "Their mean, within",
    "presence_auc": "Present or absent",
}


def _picker(field: str, label: str) -> Callable[["Figures"], "Estimate"]:
    return lambda figures: getattr(figures, field)[label]


def _number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"
