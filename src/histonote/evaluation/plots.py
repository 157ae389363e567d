"""The plots of an evaluation, sized and lettered for a journal's column."""

import functools
import io
import math
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from histonote.errors import counted, printable
from histonote.evaluation.metrics import Ranking, calibration_bins, wilson
from histonote.evaluation.result import EvaluateResult, OutcomeFigures
from histonote.evaluation.samples import CHANCE, MODEL, TITLES
from histonote.evaluation.survival import at_risk, kaplan_meier
from histonote.evaluation.tables import PREDICTORS, metric_title, p_text
from histonote.io.pages import COLOURS

_BLUE, _ORANGE = COLOURS[:2]
_LINES: dict[str, dict[str, Any]] = {
    MODEL: {"color": _BLUE, "linewidth": 1.8, "zorder": 3},
    "against": {"color": _ORANGE, "linewidth": 1.3},
    "linear": {"color": COLOURS[5], "linewidth": 1, "linestyle": "--"},
    "site": {"color": COLOURS[2], "linewidth": 1, "linestyle": "-."},
    "clinical": {"color": COLOURS[3], "linewidth": 1, "linestyle": (0, (1, 1))},
    "combined": {"color": COLOURS[4], "linewidth": 1},
}
_GUIDE: dict[str, Any] = {"color": "0.75", "linewidth": 0.7, "zorder": 0}
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "text.parse_math": False,  # a class or a site may have $ in its name
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "svg.hashsalt": "histonote",  # or else its ids are random
}
_METADATA: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_SIDE_IN, _LEGEND_LINE_IN, _ACROSS = 2.25, 0.145, 3
_CURVE_POINTS, _MOST_GROUPS, _LONGEST_NAME = 400, 20, 38


def available(result: EvaluateResult) -> dict[str, Callable[[], Figure]]:
    """A function that draws each plot, by the name of its file. The main plot comes first."""
    plots: dict[str, Callable[[], Figure]] = {}
    for outcome in result.outcomes:
        for name in outcome._plots:
            plots[f"{outcome.name}_{name}"] = functools.partial(PLOTS[name], outcome)
        if sum(bool(outcome.main_in(each).interval) for each in outcome.groups.get("site", ())) > 1:
            plots[f"{outcome.name}_by_site"] = functools.partial(forest, outcome, "site")
    plots["flow"] = functools.partial(flow, result)
    return {name: matplotlib.rc_context(_STYLE)(draw) for name, draw in plots.items()}


def as_bytes(figure: Figure, form: str) -> bytes:
    """The file of a figure, as "svg" or "pdf". The same figure gives the same bytes."""
    file = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        figure.savefig(file, format=form, metadata=_METADATA[form])
    return file.getvalue()


def _short(name: str) -> str:
    return printable(name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…")


def _note_flags(figure: Figure, outcome: OutcomeFigures) -> None:
    """A plot of calls travels alone, so it says itself if some of them are in doubt."""
    if outcome.flagged:
        note = f"Includes {counted(outcome.flagged, 'flagged slide')}"
        figure.text(0.99, 0.005, note, size=6.5, color="0.35", ha="right", va="bottom")


def _axes(
    width: float, height: float, left: float, bottom: float, top: float = 0.3
) -> tuple[Figure, Axes]:
    """One plot with fixed margins, in inches. A layout engine would double the time."""
    whole = (left + width + 0.2, bottom + height + top)
    place = (left / whole[0], bottom / whole[1], width / whole[0], height / whole[1])
    figure = Figure(whole)
    return figure, figure.add_axes(place)


def _class_panels(
    outcome: OutcomeFigures, figure: Figure, x_label: str, y_label: str, legend: bool = True
) -> Iterator[tuple[Axes, str, dict[str, Ranking]]]:
    """For each class: a unit square, the end of its figures' keys, and each predictor's ranking."""
    sample = outcome._sample
    columns = [column for column in range(len(outcome.classes)) if sample.support(column)]
    count, several = len(columns), len(outcome.classes) > 1
    down = math.ceil(count / _ACROSS)
    across = math.ceil(count / down)
    below = 0.48 + legend * _LEGEND_LINE_IN * (len(sample.answers) + 0.5)
    step = np.array([_SIDE_IN + 0.65, _SIDE_IN + 0.32 + below])
    figure.set_size_inches(*(size := step * (across, down)))
    for place, column in enumerate(columns):
        name = sample.classes[column]
        corner = step * (place % across, down - 1 - place // across) + (0.55, below)
        axes = figure.add_axes((*(corner / size), *(_SIDE_IN / size)))
        ticks, limits = (0, 0.25, 0.5, 0.75, 1), (-0.02, 1.02)
        axes.set(xlim=limits, ylim=limits, xlabel=x_label, ylabel=y_label)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_title(_short(outcome.classes[name] if several else outcome.title))
        rankings = {
            predictor: Ranking(sample.truth[:, column], answers.scores[:, column])
            for predictor, answers in sample.answers.items()
        }
        yield axes, f":{name}" if several else "", rankings
        if legend:  # below, as the curves of a weak model cover every corner
            axes.legend(loc="upper left", bbox_to_anchor=(-0.2, -0.2), borderaxespad=0)


def _curve(
    axes: Axes, outcome: OutcomeFigures, predictor: str, key: str, *points: NDArray[np.float64]
) -> None:
    kept = np.linspace(0, len(points[0]) - 1, min(len(points[0]), _CURVE_POINTS)).astype(int)
    value = outcome.by_patient.figures[predictor][key]
    label = f"{PREDICTORS[predictor]}: {TITLES[key.partition(':')[0]]} {value}"
    style = "steps-pre" if key.startswith("auprc") else "default"
    axes.plot(*(each[kept] for each in points), label=label, drawstyle=style, **_LINES[predictor])


def roc(outcome: OutcomeFigures) -> Figure:
    figure = Figure()
    labels = ("1 \N{MINUS SIGN} specificity", "Sensitivity")
    for axes, ending, rankings in _class_panels(outcome, figure, *labels):
        axes.plot([0, 1], [0, 1], **_GUIDE)
        for predictor, ranking in rankings.items():
            _curve(axes, outcome, predictor, "auc" + ending, *ranking.curve()[:2])
    return figure


def precision_recall(outcome: OutcomeFigures) -> Figure:
    figure = Figure()
    for axes, ending, rankings in _class_panels(outcome, figure, "Sensitivity", "PPV"):
        positives, negatives = len(rankings[MODEL].positives), len(rankings[MODEL].negatives)
        axes.axhline(positives / (positives + negatives), **_GUIDE)
        for predictor, ranking in rankings.items():
            false, true, _ = ranking.curve()
            ppv = true[1:] * positives / (true[1:] * positives + false[1:] * negatives)
            _curve(axes, outcome, predictor, "auprc" + ending, true, np.append(ppv[0], ppv))
    return figure


def calibration(outcome: OutcomeFigures) -> Figure:
    """The share of positives against the mean probability, in bins of about equal size."""
    figure = Figure()
    labels = ("Predicted probability", "Observed share")
    for axes, _, rankings in _class_panels(outcome, figure, *labels, legend=False):
        scores = np.append(rankings[MODEL].positives, rankings[MODEL].negatives)
        present = np.arange(len(scores)) < len(rankings[MODEL].positives)
        means, shares, counts = calibration_bins(scores, present)
        axes.plot([0, 1], [0, 1], **_GUIDE)
        axes.vlines(means, *np.transpose([*map(wilson, shares, counts)]), color=_BLUE, alpha=0.4)
        axes.plot(means, shares, "o-", color=_BLUE, markersize=3.5, linewidth=1.2)
        brier = f"Brier score {np.mean((scores - present) ** 2):.3f}"
        axes.text(0.02, 1, f"{brier}\nPrevalence alone {present.var():.3f}", size=7, va="top")
    return figure


def confusion(outcome: OutcomeFigures) -> Figure:
    """Each cell's colour is its share of the row."""
    rows, columns = list(outcome.confusion), list(next(iter(outcome.confusion.values())))
    counts = np.array([list(row.values()) for row in outcome.confusion.values()])
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    side = max(_SIDE_IN, 0.42 * len(columns))
    rows, columns = ([textwrap.fill(_short(name), 16) for name in each] for each in (rows, columns))
    longest = 0.064 * max(len(line) for name in rows + columns for line in name.splitlines())
    slanted = longest > side / len(columns)
    figure, axes = _axes(side, side, 0.45 + longest, 0.6 + slanted * longest * 0.55)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1.15, edgecolors="w", linewidth=1)
    for (row, column), count in np.ndenumerate(counts):
        text = f"{count:,}\n{shares[row, column]:.0%}" if count else "0"
        colour = "w" if shares[row, column] > 0.65 else "k"
        axes.text(column + 0.5, row + 0.5, text, color=colour, ha="center", va="center")
    slant: Any = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, **slant)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.set(xlabel="The model's call", ylabel="Label", ylim=(len(rows), 0))
    axes.set_title(_short(outcome.title) if len(outcome.classes) == 1 else "")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    _note_flags(figure, outcome)
    return figure


def scatter(outcome: OutcomeFigures) -> Figure:
    sample, figures = outcome._sample, outcome.by_patient.figures[MODEL]
    truth, scores = sample.truth[:, 0], sample.answers[MODEL].scores[:, 0]
    figure, axes = _axes(2.6, 2.6, 0.75, 0.5, 0.45)
    ends = [min(truth.min(), scores.min()), max(truth.max(), scores.max())]
    axes.plot(ends, ends, **_GUIDE)
    axes.plot(truth, scores, "o", color=_BLUE, ms=3, mew=0, alpha=0.5, rasterized=len(truth) > 3000)
    axes.set(
        xlabel=f"True {_short(outcome._axis_label)}",
        ylabel=f"Predicted {_short(outcome._axis_label)}",
    )
    lines = (f"{TITLES[name]} {figures[name]}" for name in (outcome.metric, "mae"))
    axes.set_title("\n".join(lines), size=8, loc="left")
    return figure


def survival_curves(outcome: OutcomeFigures) -> Figure:
    """Kaplan-Meier curves of the risk groups, with the numbers at risk below."""
    sample, calls = outcome._sample, outcome._sample.answers[MODEL].calls
    assert sample.events is not None
    assert calls is not None
    figure, axes = _axes(3.4, 2.4, 0.85, 1.25, 0.45)
    times = sample.truth[:, 0]
    end = float(np.quantile(times, 0.99)) or 1  # beyond that, single patients swing the curves
    ticks = np.array(
        [
            tick
            for tick in MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(0, end)
            if 0 <= tick <= end
        ]
    )
    below = axes.get_xaxis_transform()
    axes.text(-0.23, -0.27, "Number at risk", transform=axes.transAxes, weight="bold", size=7)
    groups = (("Low risk", _BLUE, ~calls[:, 0], -0.34), ("High risk", _ORANGE, calls[:, 0], -0.41))
    for name, colour, rows, line in (group for group in groups if group[2].any()):
        curve = kaplan_meier(times[rows], sample.events[rows])
        label = f"{name}: {sample.events[rows].sum():,} events in {rows.sum():,}"
        axes.step(curve.times, curve.survival, where="post", color=colour, lw=1.4, label=label)
        axes.fill_between(curve.times, *curve[2:], step="post", color=colour, alpha=0.13, lw=0)
        censored = np.unique(times[rows & ~sample.events])
        heights = curve.survival[np.searchsorted(curve.times, censored, "right") - 1]
        axes.plot(censored, heights, "|", color=colour, markersize=3.5, markeredgewidth=0.5)
        axes.text(-0.23, line, name, color=colour, transform=axes.transAxes, size=7)
        for tick, count in zip(ticks, at_risk(times[rows], ticks), strict=True):
            axes.text(tick, line, f"{count:,}", transform=below, ha="center", size=7)
    axes.set(xlim=(0, end), ylim=(0, 1.02), xticks=ticks, ylabel="Share without the event")
    axes.set_xlabel(f"Time ({_short(outcome._axis_label)})")
    axes.legend(loc="lower left")
    _note_flags(figure, outcome)
    lines = [f"Hazard ratio {outcome.hazard_ratio}"] if outcome.hazard_ratio else []
    if "log_rank" in outcome.p_values:
        lines.append(f"Log-rank {p_text(outcome.p_values['log_rank'])}")
    axes.set_title("\n".join(lines), size=8, loc="left")
    return figure


def forest(outcome: OutcomeFigures, grouping: str) -> Figure:
    """The main metric in the largest groups that have an interval, and in all patients."""
    tables = [each for each in outcome.groups[grouping] if outcome.main_in(each).interval]
    tables = [*tables[:_MOST_GROUPS], outcome.by_patient]
    names = [f"{_short(each.name or 'All')} ({each.patients:,})" for each in tables]
    figure, axes = _axes(2.6, 0.19 * len(tables) + 0.1, 0.25 + 0.064 * max(map(len, names)), 0.5)
    for row, table in enumerate(tables):
        main, colour = outcome.main_in(table), _BLUE if table.name else "k"
        axes.plot(main.interval or (), [row, row] if main.interval else (), color=colour, lw=1)
        axes.plot(main.value or 0, row, "s" if table.name else "D", color=colour, markersize=3.5)
    axes.axvline(CHANCE[outcome.metric], **_GUIDE)
    axes.set_yticks(range(len(tables)), names)
    axes.set(ylim=(len(tables) - 0.4, -0.6), xlabel=metric_title(outcome, outcome.metric))
    axes.set_title(f"By {grouping} (patients)", loc="left")
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    return figure


def flow(result: EvaluateResult) -> Figure:
    """Who was left out on the way from the cohort table to the figures."""
    figure, axes = _axes(4.6, 0.55 * len(result.flow) + 0.1, 0.1, 0.1, 0.1)
    axes.set(xlim=(0, 1), ylim=(len(result.flow) - 0.45, -0.55))
    axes.axis("off")
    box = {"boxstyle": "square,pad=0.55", "facecolor": "w", "edgecolor": "0.3", "linewidth": 0.7}
    arrow = {"arrowstyle": "-|>", "color": "0.3", "linewidth": 0.7, "shrinkA": 0, "shrinkB": 0}
    last = len(result.flow) - 1
    axes.annotate("", (0.2, last - 0.37), (0.2, 0), arrowprops=arrow)
    for row, step in enumerate(result.flow):
        counts = [counted(step.patients, "patient")] * result.patients_named
        counts += [counted(step.slides, "slide")] * bool(step.slides)
        text = f"{step.step}\n{', '.join(counts)}"
        if 0 < row < last:
            axes.annotate("", (0.39, row), (0.2, row), arrowprops=arrow)
            axes.text(0.405, row, text, va="center", bbox=box)
        else:
            axes.text(0.2, row, text, ha="center", va="center", bbox=box)
    return figure


PLOTS: dict[str, Callable[[OutcomeFigures], Figure]] = {
    "roc": roc,
    "precision_recall": precision_recall,
    "calibration": calibration,
    "confusion": confusion,
    "scatter": scatter,
    "kaplan_meier": survival_curves,
}
"""By the names that a kind of target lists."""
