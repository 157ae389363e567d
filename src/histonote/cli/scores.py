"""Scores as a plain table."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from histonote.evaluation.metrics import Scores


def scores_table(scores: "Scores") -> str:
    width = max(map(len, ["label", *scores.labels]))
    lines = [
        f"Subset accuracy {scores.subset_accuracy:.3f}: "
        f"{scores.correct} of {scores.slides} slides have every known label right",
        f"{'label':<{width}}        AUC  positives  negatives    unknown",
    ]
    for name, each in scores.labels.items():
        auc = "undefined" if each.auc is None else f"{each.auc:.3f}"
        cells = (auc, each.positives, each.negatives, each.unknown)
        lines.append(f"{name:<{width}}" + "".join(f"{cell:>11}" for cell in cells))
    return "\n".join(lines)
