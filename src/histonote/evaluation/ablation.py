"""The results of an ablation: the first paper's Table 2 and Figure 2, as files."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from histonote.errors import InputError
from histonote.evaluation.baselines import DESCRIPTIONS
from histonote.evaluation.figures import Figures
from histonote.files import atomic_path, atomic_text
from histonote.pages import embedded, render
from histonote.tables import write_table

TABLE_FILE, FIGURE_FILE, PAGE_FILE = "ablation.csv", "ablation.png", "ablation.html"


@dataclass(frozen=True)
class Trial:
    """One model, trained for one task and scored on the test slides."""

    model: str
    """"default", a network such as "abmil+identity+linear", or a trivial predictor."""
    task: str
    seed: int | None
    """None for a trivial predictor."""
    figures: Figures

    def values(self) -> dict[str, float | None]:
        """By column of `ablation.csv`."""
        figures = self.figures
        within = figures.within_parent_macro_auc
        return {
            "subset_accuracy": figures.subset_accuracy.value,
            **{f"{label}_auc": each.value for label, each in figures.auc.items()},
            **{f"within_{parent}_auc": each.value for parent, each in within.items()},
        }


@dataclass(frozen=True)
class Ablation:
    folder: Path
    trials: tuple[Trial, ...]
    caveats: tuple[str, ...]
    """Sentences on what the figures cannot show."""
    failures: tuple[InputError, ...]

    @property
    def models(self) -> list[str]:
        """The trained ones, then the trivial predictors."""
        ordered = sorted(self.trials, key=lambda trial: trial.seed is None)
        return list(dict.fromkeys(trial.model for trial in ordered))

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(trial.task for trial in self.trials))

    @property
    def widest_task(self) -> str:
        return max(self.trials, key=lambda trial: len(trial.figures.auc)).task

    def table(self, task: str) -> list[list[str]]:
        """Table 2 for `task`, header first: percentages, with their deviation over the seeds."""
        trials = [trial for trial in self.trials if trial.task == task]
        columns = [
            column
            for column in dict.fromkeys(column for trial in trials for column in trial.values())
            if any(self._over_seeds(model, task, column) for model in self.models)
        ]
        header = [column.removesuffix("_auc").replace("_", " ") for column in columns]
        return self._rows(header, lambda model: [(model, task, column) for column in columns])

    def accuracies(self) -> list[list[str]]:
        """Figure 2 as a table: each model's subset accuracy on each task."""
        tasks = self.tasks
        return self._rows(tasks, lambda model: [(model, task, "subset_accuracy") for task in tasks])

    def _rows(
        self, header: Sequence[str], cells: Callable[[str], list[tuple[str, str, str]]]
    ) -> list[list[str]]:
        rows = [
            [_title(model), *(_percent(self._over_seeds(*cell)) for cell in cells(model))]
            for model in self.models
        ]
        return [["", *header], *(row for row in rows if any(row[1:]))]

    def _over_seeds(self, model: str, task: str, column: str) -> list[float]:
        chosen = (each for each in self.trials if (each.model, each.task) == (model, task))
        return [value for each in chosen if (value := each.values().get(column)) is not None]


def _title(model: str) -> str:
    return DESCRIPTIONS.get(model, model.replace("+", " + "))


def _percent(values: Sequence[float]) -> str:
    if not values:
        return ""
    spread = f" ± {100 * statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{100 * statistics.fmean(values):.1f}{spread}"


def write_ablation(ablation: Ablation) -> None:
    folder, trials = ablation.folder, ablation.trials
    values = [trial.values() for trial in trials]
    columns = list(dict.fromkeys(column for row in values for column in row))
    rows = (
        [trial.model, trial.task, trial.seed, *map(row.get, columns)]
        for trial, row in zip(trials, values, strict=True)
    )
    write_table(folder / TABLE_FILE, ["model", "task", "seed", *columns], rows)
    figure = _figure(ablation.accuracies())
    with atomic_path(folder / FIGURE_FILE) as temporary:
        figure.savefig(temporary, format="png", dpi=130)
    seeds = len({trial.seed for trial in trials} - {None})
    with atomic_text(folder / PAGE_FILE) as file:
        file.writelines(
            render("ablation.html", ablation=ablation, figure=embedded(figure), seeds=seeds)
        )


def _figure(table: list[list[str]]) -> Figure:
    (_, *tasks), *rows = table
    means = [[float(cell.split()[0]) if cell else np.nan for cell in row[1:]] for row in rows]
    figure = Figure(figsize=(4 + 1.2 * len(tasks), 1 + 0.36 * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    image = axes.imshow(means, cmap="cividis", vmin=0, vmax=100, aspect="auto")
    axes.set_xticks(range(len(tasks)), tasks, parse_math=False)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.tick_params(top=False, labeltop=True, bottom=False, labelbottom=False, left=False)
    axes.spines[:].set_visible(False)
    for row, column in np.ndindex(len(rows), len(tasks)):
        colour = "black" if means[row][column] > 55 else "white"
        axes.text(column, row, rows[row][column + 1], ha="center", va="center", color=colour)
    figure.colorbar(image, label="Subset accuracy, %")
    return figure
