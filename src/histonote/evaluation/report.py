"""An evaluation as a self-contained page, and as JSON."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from histonote.evaluation.baselines import DESCRIPTIONS
from histonote.evaluation.figures import RESAMPLES, EvaluateResult, pick
from histonote.evaluation.metrics import Ranking
from histonote.io.pages import COLOURS, embedded, render
from histonote.io.storage import atomic_text, together

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_STYLES = {
    "model": ("model", COLOURS[0], "-", 2.0),
    "parent_only": ("parent only", COLOURS[1], "--", 1.3),
    "site_only": ("site only", COLOURS[2], "-.", 1.1),
    "source_only": ("source only", COLOURS[3], "-.", 1.1),
    "constant": ("constant", COLOURS[7], ":", 1.1),
}
_COLUMNS, _PANEL_INCHES = 5, 2.15
_CURVE_POINTS = 400
_BINS, _SLIDES_A_BIN = 10, 15


def roc_plot(rankings: Mapping[str, Mapping[str, Ranking]]) -> str | None:
    figure = roc_figure(rankings)
    return embedded(figure) if figure else None


def roc_figure(rankings: Mapping[str, Mapping[str, Ranking]]) -> "Figure | None":
    """From the rankings by predictor and then by label; None if no label has a curve."""
    names = [name for name, ranking in rankings["model"].items() if ranking.auc is not None]
    if not names:
        return None
    figure, panels = _panels(len(names), "1 \N{MINUS SIGN} specificity", "sensitivity")
    for name, axes in zip(names, panels, strict=True):
        axes.set_title(f"{name}  {rankings['model'][name].auc:.2f}", fontsize=10)
        for predictor, by_label in rankings.items():
            if name not in by_label:
                continue
            legend, colour, dashes, width = _STYLES[predictor]
            false, true, _ = by_label[name].curve()
            kept = np.linspace(0, len(true) - 1, min(len(true), _CURVE_POINTS)).round().astype(int)
            axes.plot(false[kept], true[kept], dashes, color=colour, linewidth=width, label=legend)
    _legend(figure)
    return figure


def calibration_plot(rankings: Mapping[str, Ranking]) -> str | None:
    """The share of positives against the mean probability, in bins of about equal size."""
    names = [name for name, ranking in rankings.items() if ranking.auc is not None]
    if not names:
        return None
    figure, panels = _panels(len(names), "mean probability", "share present")
    for name, axes in zip(names, panels, strict=True):
        positives, negatives = rankings[name].positives, rankings[name].negatives
        scores = np.append(positives, negatives)
        present = np.arange(len(scores)) < len(positives)
        means, shares, counts = calibration_bins(scores, present)
        low, high = _wilson(shares, counts)
        axes.set_title(name, fontsize=10)
        rate = present.mean()
        brier = f"Brier {np.mean((scores - present) ** 2):.3f}\nconstant {rate * (1 - rate):.3f}"
        axes.text(0.02, 1, brier, fontsize=8, verticalalignment="top")
        axes.plot([0, 1], [0, 1], ":", color=COLOURS[7], linewidth=1.1, label="calibrated")
        axes.vlines(means, low, high, color=COLOURS[0], linewidth=1, alpha=0.45)
        axes.plot(means, shares, "o-", color=COLOURS[0], markersize=3.5, label="model")
    _legend(figure)
    return embedded(figure)


def calibration_bins(
    scores: NDArray[np.float64], present: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.int64]]:
    """Each bin's mean score, share of positives and size. Equal scores share a bin."""
    bins = min(_BINS, max(2, len(scores) // _SLIDES_A_BIN))
    rank = np.searchsorted(np.sort(scores), scores)
    _, index, counts = np.unique(
        rank * bins // len(scores), return_inverse=True, return_counts=True
    )
    return np.bincount(index, scores) / counts, np.bincount(index, present) / counts, counts


def _wilson(
    shares: NDArray[np.float64], counts: NDArray[np.int64]
) -> Iterator[NDArray[np.float64]]:
    """The ends of Wilson's 95% interval."""
    spread = 1.96**2 / counts
    half = np.sqrt(spread * shares * (1 - shares) + spread**2 / 4)
    return ((shares + spread / 2 + sign * half) / (1 + spread) for sign in (-1, 1))


def _panels(count: int, x_label: str, y_label: str) -> tuple["Figure", list["Axes"]]:
    from matplotlib.figure import Figure

    rows = math.ceil(count / _COLUMNS)
    columns = math.ceil(count / rows)
    # Fixed margins: a layout engine would take longer than all the figures do.
    width, height = max(columns, 2) * _PANEL_INCHES + 0.5, rows * (_PANEL_INCHES + 0.25) + 0.5
    figure = Figure((width, height))
    edges = (0.55 / width, 0.75 / height, (columns * _PANEL_INCHES + 0.4) / width, 1 - 0.3 / height)
    figure.subplots_adjust(*edges, wspace=0.15, hspace=0.3)
    panels = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for number, axes in enumerate(panels):
        axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))
        axes.tick_params(labelsize=8, labelleft=number % columns == 0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_ylabel(y_label if number % columns == 0 else "", fontsize=9)
        axes.set_xlabel(x_label if number >= count - columns else "", fontsize=9)
    return figure, panels


def _legend(figure: "Figure") -> None:
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(
        handles=list(lines.values()), loc="lower left", ncols=len(lines), frameon=False, fontsize=8
    )


def page_values(evaluation: EvaluateResult) -> dict[str, object]:
    """What `evaluation_body.html` needs, for any page that includes it."""
    truth, predictors = evaluation._truth, evaluation._predictors
    model = predictors["model"]
    # A child is a probability only given its parent, and only where some such slides lack it.
    calibrated = truth.rankings(model) | truth.presence(model)
    plots = {
        "roc": roc_plot({name: truth.rankings(each) for name, each in predictors.items()}),
        "within": roc_plot({name: truth.predominance(each) for name, each in predictors.items()}),
        "calibration": calibration_plot(calibrated),
    }
    return {
        "evaluation": evaluation,
        "evaluation_plots": plots,
        "parents": truth.parents,
        "baseline_descriptions": DESCRIPTIONS,
        "resamples": RESAMPLES,
        "pick": pick,
    }


def as_html(evaluation: EvaluateResult) -> Iterator[str]:
    return render("evaluation.html", **page_values(evaluation))


def as_json(evaluation: EvaluateResult) -> Iterator[str]:
    yield json.dumps(evaluation.as_json(), indent=2) + "\n"


FORMATS = {"html": as_html, "json": as_json}


def report_files(output: Path) -> dict[str, Path]:
    """By format: the file that `output` names, or both files in that folder."""
    if (form := output.suffix.lower().removeprefix(".")) in FORMATS:
        return {form: output}
    return {form: output / f"evaluation.{form}" for form in FORMATS}


def write_report(evaluation: EvaluateResult, output: Path) -> None:
    with together():
        for form, path in report_files(output).items():
            with atomic_text(path) as file:
                file.writelines(FORMATS[form](evaluation))
