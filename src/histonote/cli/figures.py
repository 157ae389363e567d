"""Figures as plain tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from histonote.errors import printable

if TYPE_CHECKING:
    from histonote import Estimate, Figures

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


def figures_table(predictors: Mapping[str, "Figures"], subset: str = "Subset accuracy") -> str:
    """A row for each figure, and a column for each predictor and for any intervals that it has."""
    from histonote.evaluation.figures import pick

    whole = max(predictors.values(), key=lambda figures: len(figures.auc))
    ranged = [name for name, figures in predictors.items() if figures.subset_accuracy.interval]

    def row(title: str, kind: str, label: str = "") -> list[str]:
        cells = [title]
        for name, figures in predictors.items():
            figure = pick(figures, kind, label)
            cells.append(_number(figure.value) if figure else "given")
            if name in ranged:
                low, high = (figure and figure.interval) or (0, 0)
                cells.append(f"{low:.3f}-{high:.3f}" if low < high else "")
        return cells

    header = [""]
    for name in predictors:
        header += [name.replace("_", " "), *(["95% interval"] if name in ranged else [])]
    rows = [[*header, "positives"], [*row(subset, "subset_accuracy"), ""]]
    for kind, title in _AUCS.items():
        by_label: dict[str, Estimate] = getattr(whole, kind)
        if kind == "auc" or any(figure.value is not None for figure in by_label.values()):
            rows.append([title] + [""] * len(header))
            rows += [
                [*row(f"  {label}", kind, label), f"{figure.count} of {figure.total}"]
                for label, figure in by_label.items()
            ]
            if kind == "within_parent_auc":
                means = whole.within_parent_macro_auc
                rows += [
                    [*row(f"  mean in {up}", "within_parent_macro_auc", up), ""] for up in means
                ]
    return columns(rows)


def _number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"
