"""The results of an ablation: Table 2 and Figure 2 of Batchkala et al., as files."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from histonote.errors import InputError
from histonote.evaluation.baselines import DESCRIPTIONS
from histonote.evaluation.result import Figures
from histonote.io.pages import PAGE_START, embedded, render
from histonote.io.storage import atomic_path, atomic_text, check_replaceable, together
from histonote.io.tables import to_frame, write_table

if TYPE_CHECKING:
    import pandas

TABLE_FILE, PLOT_FILE, PAGE_FILE = "ablation.csv", "ablation.png", "ablation.html"
SPLIT_FILE = "cohort.split.csv"
_ACCURACY = "subset_accuracy"


@dataclass(frozen=True)
class AblationTrial:
    """One model, trained for one task and scored on the test slides."""

    model: str
    """"default", a network such as "abmil+identity+linear", or a trivial predictor."""
    task: str
    seed: int | None
    """None for a trivial predictor."""
    figures: Figures


@dataclass(frozen=True)
class AblateResult:
    """What `ablate` found."""

    folder: Path
    trials: tuple[AblationTrial, ...]
    caveats: tuple[str, ...]
    """Sentences on what the figures cannot show."""
    failures: tuple[InputError, ...]
    """The faulty rows and bags, and the trainings that could not be done."""

    def __repr__(self) -> str:
        return f"<AblateResult: {len(self.trials)} trials, in {self.folder}>"

    def to_frame(self) -> "pandas.DataFrame":
        """Return the rows of `ablation.csv`: one for each model, task and seed."""
        return to_frame(*_table(self.trials))

    def plot(self) -> Figure:
        """Return the figure of each model's subset accuracy on each task."""
        return Comparison(self.trials).plot()


class Comparison:
    """The trials as tables with a row for each model. Each table has its header first."""

    def __init__(self, trials: Sequence[AblationTrial]) -> None:
        trained_first = sorted(trials, key=lambda trial: trial.seed is None)
        self.models = list(dict.fromkeys(trial.model for trial in trained_first))
        self.tasks = list(dict.fromkeys(trial.task for trial in trials))
        self.widest_task = max(trials, key=lambda trial: len(trial.figures.auc)).task
        self.seeds = len({trial.seed for trial in trials} - {None})
        self._percents: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(dict)
        for trial in trials:
            for column, value in _values(trial).items():
                if value is not None:
                    by_model = self._percents[trial.task, column]
                    by_model.setdefault(trial.model, []).append(100 * value)

    def table(self, task: str) -> list[list[str]]:
        """Table 2 for `task`: percentages, with their deviation over the seeds."""
        return self._rows(
            {
                column.removesuffix("_auc").replace("_", " "): by_model
                for (its_task, column), by_model in self._percents.items()
                if its_task == task
            }
        )

    def accuracies(self) -> list[list[str]]:
        """Figure 2 as a table: each model's subset accuracy on each task."""
        return self._rows({task: self._percents[task, _ACCURACY] for task in self.tasks})

    def plot(self) -> Figure:
        """Figure 2."""
        models, tasks = self.models, self.tasks
        cells = [[self._percents[task, _ACCURACY].get(each) for task in tasks] for each in models]
        means = [[statistics.fmean(cell) if cell else np.nan for cell in row] for row in cells]
        plot = Figure(figsize=(4 + 1.2 * len(tasks), 1 + 0.36 * len(models)), layout="constrained")
        axes = plot.add_subplot()
        image = axes.imshow(means, cmap="cividis", vmin=0, vmax=100, aspect="auto")
        axes.set_xticks(range(len(tasks)), tasks, parse_math=False)
        axes.set_yticks(range(len(models)), list(map(_title, models)))
        axes.tick_params(top=False, labeltop=True, bottom=False, labelbottom=False, left=False)
        axes.spines[:].set_visible(False)
        for row, column in np.ndindex(len(models), len(tasks)):
            colour = "black" if means[row][column] > 55 else "white"
            text = _summary(cells[row][column])
            axes.text(column, row, text, ha="center", va="center", color=colour)
        plot.colorbar(image, label="Subset accuracy, %")
        return plot

    def _rows(self, columns: Mapping[str, Mapping[str, list[float]]]) -> list[list[str]]:
        rows = [
            [_title(model), *(_summary(by_model.get(model)) for by_model in columns.values())]
            for model in self.models
        ]
        return [["", *columns], *(row for row in rows if any(row[1:]))]


def _values(trial: AblationTrial) -> dict[str, float | None]:
    """By column of `ablation.csv`."""
    figures = trial.figures
    within = figures.within_parent_macro_auc
    return {
        _ACCURACY: figures.subset_accuracy.value,
        **{f"{label}_auc": each.value for label, each in figures.auc.items()},
        **{f"within_{parent}_auc": each.value for parent, each in within.items()},
    }


def _title(model: str) -> str:
    return DESCRIPTIONS.get(model, model.replace("+", " + "))


def _summary(percents: Sequence[float] | None) -> str:
    if not percents:
        return ""
    spread = f" ± {statistics.stdev(percents):.1f}" if len(percents) > 1 else ""
    return f"{statistics.fmean(percents):.1f}{spread}"


def _table(trials: Sequence[AblationTrial]) -> tuple[list[str], list[list[object]]]:
    values = list(map(_values, trials))
    columns = list(dict.fromkeys(column for row in values for column in row))
    return ["model", "task", "seed", *columns], [
        [trial.model, trial.task, trial.seed, *map(row.get, columns)]
        for trial, row in zip(trials, values, strict=True)
    ]


def check_ablation_folder(folder: Path) -> None:
    """Refuse, before any training, to replace a file that `ablate` did not write."""
    starts = {
        TABLE_FILE: "model,task,seed,",
        SPLIT_FILE: "slide_id,patient_id,site,source,split,",
        PAGE_FILE: PAGE_START,
        PLOT_FILE: r"(?s).PNG.{0,99}Software.Matplotlib",
    }
    for name, start in starts.items():
        check_replaceable(folder / name, "\ufeff?" * name.endswith(".csv") + start)


def write_ablation(result: AblateResult) -> None:
    folder, comparison = result.folder, Comparison(result.trials)
    plot = comparison.plot()
    shown = {"comparison": comparison, "caveats": result.caveats, "plot": embedded(plot)}
    with together():
        write_table(folder / TABLE_FILE, *_table(result.trials))
        with atomic_path(folder / PLOT_FILE) as temporary:
            plot.savefig(temporary, format="png", dpi=130)
        with atomic_text(folder / PAGE_FILE) as file:
            file.writelines(render("ablation.html", **shown))
