"""Figures as plain tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from histonote.errors import printable

if TYPE_CHECKING:
    from histonote.evaluation.figures import Estimate, Figures
    from histonote.evaluation.metrics import Scores

_AUCS = {
    "auc": "AUC",
    "within_parent_auc": "Within-parent AUC",
    "presence_auc": "AUC of presence in the parent",
}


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
    constant = predictors["constant"]  # it has every figure

    def row(title: str, kind: str, label: str = "") -> list[str]:
        cells = [title]
        for name, figures in predictors.items():
            figure = figures.get(kind, label)
            cells.append(_number(figure.value) if figure else "given")
            if name == "model":
                low, high = (figure and figure.interval) or (0, 0)
                cells.append(f"{low:.3f}-{high:.3f}" if low < high else "")
        return cells

    header = [""]
    for name in predictors:
        header += [name, "95% interval"] if name == "model" else [name.replace("_", " ")]
    rows = [[*header, "positives"], [*row(subset, "subset_accuracy"), ""]]
    for kind, title in _AUCS.items():
        by_label: dict[str, Estimate] = getattr(constant, kind)
        if kind == "auc" or any(figure.value is not None for figure in by_label.values()):
            rows.append([title] + [""] * len(header))
            rows += [
                [*row(f"  {label}", kind, label), f"{figure.count} of {figure.total}"]
                for label, figure in by_label.items()
            ]
            if kind == "within_parent_auc":
                means = constant.within_parent_macro_auc
                rows += [
                    [*row(f"  mean in {up}", "within_parent_macro_auc", up), ""] for up in means
                ]
    return columns(rows)


def _number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"
