"""`ablate`: train and score each network on each task, keeping what an earlier run finished."""

import functools
import itertools
import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.cohort import Cohort, read_cohort
from histonote.errors import AccessError, Failures, InputError
from histonote.evaluation.ablation import AblateResult, AblationTrial, write_ablation
from histonote.evaluation.evaluate import evaluate
from histonote.evaluation.truth import read_selected
from histonote.io.bags import bags_in, check_one_set
from histonote.io.storage import PathLike, prepare_folder
from histonote.io.tables import write_table
from histonote.models.data import learnable_cases, one_fold
from histonote.models.settings import PARTS
from histonote.models.train import train
from histonote.pipeline.predict import predict
from histonote.pipeline.step_cache import StepCache, digest, stamps
from histonote.predictions import PREDICTIONS_FILE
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


@dataclass(frozen=True)
class _Study:
    """What all trainings share."""

    cohort: Path
    features: Path
    test_bags: list[Path]
    scratch: Path
    """For each model in turn. It names patients, so a killed run must not leave it elsewhere."""
    scheme: PathLike | None
    epochs: int | None
    progress: Progress


def ablate(
    cohort: PathLike,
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
    failures, folder = Failures(), Path(output)
    table, loaded_scheme = read_selected(cohort, load_scheme(scheme), labels, failures)
    tasks = _tasks(table, loaded_scheme, [labels] if isinstance(labels, str) else labels)
    bags = bags_in(Path(features))
    check_one_set(bags)
    prepare_folder(folder)
    table = table.named_as(bags)
    if not any(case.split == "test" for case in table.slides):
        table = _with_split(table, loaded_scheme, folder)
    if not (test_bags := _named_bags(table, bags, "test")):
        cause = f"holds no bag of a test slide of {table.path}"
        raise InputError(Path(features), cause, "check that bags are named by slide_id")
    study = _Study(
        table.path, Path(features), test_bags, folder / ".model", scheme, epochs, progress
    )
    common = [
        digest(table.path),
        stamps(_named_bags(table, bags)),
        loaded_scheme.model_dump(),
        epochs,
    ]

    cache = StepCache(folder / "progress.json", failures)
    trials, caveats = dict[tuple[str, str, int | None], AblationTrial](), dict[str, None]()
    jobs = list(itertools.product(range(seeds), tasks.items(), _models(all_networks)))
    for done, (seed, (task, names), model) in enumerate(jobs):
        progress("models", done, len(jobs))
        name = f"{model}/{task}/seed-{seed}"
        place = folder / "predictions" / name
        work = functools.partial(_try, study, model, names, seed, place)
        try:
            cache.step(name, [common, names], [place / PREDICTIONS_FILE], work)
            scored = evaluate(place, table.path, split="test", scheme=scheme, labels=names)
        except AccessError:  # a full disk would fail every later training too
            raise
        except InputError as error:
            failures.add(error)
            continue
        trials[model, task, seed] = AblationTrial(model, task, seed, scored.figures)
        for trivial, figures in scored.baselines.items():
            trials[trivial, task, None] = AblationTrial(trivial, task, None, figures)
        caveats |= dict.fromkeys(scored.caveats)
    progress("models", len(jobs), len(jobs))
    if not trials:
        raise failures[-1]
    result = AblateResult(folder, tuple(trials.values()), tuple(caveats), failures.distinct())
    write_ablation(result)
    return result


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


def _with_split(cohort: Cohort, scheme: Scheme, folder: Path) -> Cohort:
    """A copy of the table, in which one fold of the patients is for testing."""
    drawn, cases = folder / "cohort.split.csv", learnable_cases(cohort)
    if len({case.patient for case in cases}) < 3:
        raise InputError(cohort.path, "has fewer than three labelled patients", "label more")
    log.warning("%s: has no test rows, so they are drawn by patient; see %s.", cohort.path, drawn)
    tested = one_fold(cases, None, cohort, _TEST_SHARE, seed=0)
    known = {*cohort.labels, *(name for case in cases for name in case.labels)}
    names = [name for name in scheme.labels if name in known]
    rows = (
        [
            *(case.slide_id, case.patient_id, case.site, case.source),
            "test" if case.slide_id in tested else case.split or "train",
            *as_cells(case.labels, names),
        ]
        for case in cases
    )
    write_table(drawn, ["slide_id", "patient_id", "site", "source", "split", *names], rows)
    return read_cohort(drawn, scheme, Failures())


def _named_bags(
    cohort: Cohort, bags: Mapping[str, Sequence[Path]], split: str | None = None
) -> list[Path]:
    cases = (case for case in cohort.slides if split in (None, case.split))
    return list(dict.fromkeys(path for case in cases for path in bags.get(case.slide_id, ())))


def _models(all_networks: bool) -> list[str]:
    ends = itertools.product(PARTS["communicator"], PARTS["head"]) if all_networks else _TABLE_2
    networks = itertools.product(PARTS["aggregator"], ends)
    return [*("+".join([aggregator, *rest]) for aggregator, rest in networks), "default"]


def _try(
    study: _Study, model: str, labels: Sequence[str], seed: int, output: Path
) -> list[InputError]:
    """Train a model and keep its test predictions. `train` with the same seed makes it again."""
    aggregator, communicator, head = model.split("+") if "+" in model else (None, None, None)
    folder = study.scratch
    try:
        trained = train(
            study.cohort,
            study.features,
            folder,
            preset=f"paper-{aggregator}" if aggregator else model,
            communicator=communicator,
            head=head,
            labels=labels,
            scheme=study.scheme,
            epochs=study.epochs,
            seed=seed,
            progress=study.progress,
        )
        predicted = predict(folder, study.test_bags, output, progress=study.progress)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    if not predicted.table:
        raise InputError(study.features, "holds no usable test bag", "fix the bags listed above")
    return [*trained.failures, *predicted.failures]
