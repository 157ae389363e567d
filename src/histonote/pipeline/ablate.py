"""`ablate`: train and score each network on each task, keeping what an earlier run finished."""

import dataclasses
import functools
import itertools
import logging
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from histonote.cohort import Cohort
from histonote.errors import AccessError, Failures, InputError
from histonote.evaluation.ablation import (
    SPLIT_FILE,
    AblateResult,
    AblationTrial,
    check_ablation_folder,
    write_ablation,
)
from histonote.evaluation.evaluate import score_predictions
from histonote.evaluation.provenance import read_provenance
from histonote.evaluation.truth import read_selected
from histonote.io.bags import bags_in, check_one_set, only_bag
from histonote.io.storage import PathLike, as_path, as_private_as, prepare_folder
from histonote.io.tables import TableLike, write_table
from histonote.models.data import learnable_cases, one_fold
from histonote.models.settings import PARTS, TrainOptions, make_recipe
from histonote.models.train import fit
from histonote.pipeline.batch import predict_slides, save_predictions
from histonote.pipeline.step_cache import StepCache, stamps
from histonote.predictions import PREDICTIONS_FILE, read_predictions
from histonote.runtime import Progress, silent
from histonote.scheme import Scheme, as_cells, load_scheme, split_names

log = logging.getLogger(__name__)

_TEST_SHARE = 0.2
_TABLE_2 = (
    ("identity", "linear"),
    ("transformer", "linear"),
    ("transformer", "communicating"),
    ("transformer", "depthwise"),
)


@dataclasses.dataclass(frozen=True)
class _Setup:
    """What all trainings share."""

    cohort: Cohort
    scheme: Scheme
    bags: Mapping[str, Sequence[Path]]
    folder: Path
    epochs: int | None
    progress: Progress


def ablate(
    cohort: TableLike,
    features: PathLike,
    output: PathLike = "ablation",
    *,
    labels: str | Sequence[str] | None = None,
    all_networks: bool = False,
    seeds: int = 1,
    epochs: int | None = None,
    scheme: PathLike | None = None,
    progress: Progress = silent,
) -> AblateResult:
    """Compare the default model and the networks of Batchkala et al., as their Table 2 does.

    Args:
        cohort: Its `test` rows are scored. If it has none, a fifth of the patients are drawn.
        features: The folder of bags.
        output: The folder for the results. Trainings that it already holds are not repeated.
        labels: The tasks, each a name such as "comb-3" or labels with commas between. By default,
            the scheme's tasks.
        all_networks: Every aggregator, communicator and head, not only Table 2's eight.
        seeds: Train each model with this many seeds, from 0 upwards.
        epochs: In place of each preset's.
        scheme: A TOML file of labels; the lung scheme by default.

    Returns:
        Each training's figures, with `to_frame()` and `plot()`.

    >>> result = histonote.ablate("cohort.csv", "bags", labels="luad,lusc", epochs=1)
    >>> result.trials[0].task
    'luad+lusc'
    """
    if seeds < 1:
        raise InputError("seeds", f"{seeds} trains nothing", "give 1 or more")
    failures, folder, bags = Failures(), as_path(output), bags_in(as_path(features))
    check_one_set(bags)
    table, loaded_scheme = read_selected(cohort, load_scheme(scheme), labels, failures, bags)
    tasks = _tasks(table, loaded_scheme, [labels] if isinstance(labels, str) else labels)
    check_ablation_folder(folder)
    with as_private_as([cohort]):
        prepare_folder(folder)
        if not any(slide.split == "test" for slide in table.slides):
            table = _with_split(table, loaded_scheme, folder / SPLIT_FILE)
        if not any(slide.split == "test" and slide.slide_id in bags for slide in table.slides):
            cause = f"holds no bag of a test slide of {table.path}"
            raise InputError(Path(features), cause, "check that bags are named by slide_id")
        setup = _Setup(table, loaded_scheme, bags, folder, epochs, progress)
        jobs = list(itertools.product(range(seeds), tasks.items(), _models(all_networks)))
        result = _run_trials(setup, jobs, failures)
        write_ablation(result)
    return result


def _run_trials(
    setup: _Setup, jobs: Sequence[tuple[int, tuple[str, tuple[str, ...]], str]], failures: Failures
) -> AblateResult:
    """Each job is a seed, a task with its labels, and a model."""
    slides = setup.cohort.slides
    inputs = [
        [
            (each.slide_id, each.patient, each.site, each.split, each.stain, each.labels)
            for each in slides
        ],
        stamps([path for each in slides for path in setup.bags.get(each.slide_id, ())]),
        setup.scheme.model_dump(),
        setup.epochs,
    ]
    cache = StepCache(setup.folder / "progress.json", failures)
    trials, caveats = dict[tuple[str, str, int | None], AblationTrial](), dict[str, None]()
    for done, (seed, (task, names), model) in enumerate(jobs):
        setup.progress("models", done, len(jobs))
        name, cohort = (
            f"{model}/{task}/seed-{seed}",
            dataclasses.replace(setup.cohort, labels=names),
        )
        table = setup.folder / "predictions" / name / PREDICTIONS_FILE
        work = functools.partial(_train_and_predict, setup, cohort, model, seed, table.parent)
        try:
            cache.step(name, [inputs, names], [table], work)
            predictions = read_predictions(table, names, failures)
            scored = score_predictions(
                predictions, cohort, read_provenance(table, None), split="test"
            )
        except AccessError:  # a full disk would fail every later training too
            raise
        except InputError as error:
            failures.add(error)
            continue
        trials[model, task, seed] = AblationTrial(model, task, seed, scored.figures)
        for trivial, figures in scored.baselines.items():
            trials[trivial, task, None] = AblationTrial(trivial, task, None, figures)
        caveats |= dict.fromkeys([*scored.caveats, *scored.verdict.cautions])
    setup.progress("models", len(jobs), len(jobs))
    if not trials:
        raise failures[-1]
    return AblateResult(setup.folder, tuple(trials.values()), tuple(caveats), failures.distinct())


def _tasks(
    cohort: Cohort, scheme: Scheme, wanted: Sequence[str] | None
) -> dict[str, tuple[str, ...]]:
    """Each task's labels, of those that the cohort has. Narrow tasks come first."""
    named = {"+".join(split_names(task)): task for task in wanted or ()}
    chosen = {name: scheme.choose(task) for name, task in named.items()}
    tasks: dict[str, tuple[str, ...]] = {}
    for task, names in (chosen or scheme.tasks or {"all": tuple(scheme.labels)}).items():
        present = tuple(name for name in names if name in cohort.labels)
        if present and present not in tasks.values():
            tasks[task] = present
        else:
            log.warning("%s: has no columns that set task %s apart; left out.", cohort.path, task)
    if not tasks:
        remedy = f"choose labels among {', '.join(cohort.labels)}"
        raise InputError(cohort.path, "has the labels of no task", remedy)
    return dict(sorted(tasks.items(), key=lambda pair: len(pair[1])))


def _with_split(cohort: Cohort, scheme: Scheme, path: Path) -> Cohort:
    """Mark one fold of the patients for testing, and write the table with that split to `path`."""
    slides = learnable_cases(cohort)
    if len({slide.patient for slide in slides}) < 3:
        raise InputError(cohort.path, "has fewer than three labelled patients", "label more")
    log.warning("%s: has no test rows, so they are drawn by patient; see %s.", cohort.path, path)
    tested = one_fold(slides, None, cohort, _TEST_SHARE, seed=0)
    slides = [
        dataclasses.replace(
            each, split="test" if each.slide_id in tested else each.split or "train"
        )
        for each in slides
    ]
    known = {*cohort.labels, *(name for slide in slides for name in slide.labels)}
    names = [name for name in scheme.labels if name in known]
    rows = (
        [
            each.slide_id,
            each.patient_id,
            each.site,
            each.source,
            each.split,
            *as_cells(each.labels, names),
        ]
        for each in slides
    )
    write_table(path, ["slide_id", "patient_id", "site", "source", "split", *names], rows)
    return dataclasses.replace(cohort, slides=tuple(slides))


def _models(all_networks: bool) -> list[str]:
    ends = itertools.product(PARTS["communicator"], PARTS["head"]) if all_networks else _TABLE_2
    networks = itertools.product(PARTS["aggregator"], ends)
    return [*("+".join([aggregator, *rest]) for aggregator, rest in networks), "default"]


def _train_and_predict(
    setup: _Setup, cohort: Cohort, model: str, seed: int, output: Path
) -> list[InputError]:
    """Keep only the test predictions. `train` with the same seed makes the model again."""
    parts = dict(zip(PARTS, model.split("+"), strict=True)) if "+" in model else {}
    preset = f"paper-{parts.pop('aggregator')}" if parts else model
    options = TrainOptions(recipe=make_recipe(preset, epochs=setup.epochs, seed=seed, **parts))
    failures, bags, scratch = Failures(), setup.bags, setup.folder / ".model"
    try:
        trained = fit(
            cohort, setup.scheme, bags, options, failures, setup.progress, scratch=scratch
        )
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    tested = {}
    for slide in cohort.slides:
        if slide.split == "test" and slide.slide_id in bags:
            try:
                bag = only_bag(slide.slide_id, bags[slide.slide_id])
                tested[slide.slide_id] = dataclasses.replace(slide, bag=bag)
            except InputError as error:
                failures.add(error)
    predictions = predict_slides(trained.model, [*tested.values()], failures, setup.progress)
    if not predictions:
        raise InputError(cohort.path, "no test slide has a usable bag", "fix the bags listed above")
    save_predictions(output, predictions, trained.model, trained.record)
    return failures
