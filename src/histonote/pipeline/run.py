"""`run`: the order of its steps. All that can be checked is checked before the slow ones."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from platform import python_version

from histonote.cohort import Cohort
from histonote.cohorts.audit import read_target
from histonote.errors import Failures, InputError
from histonote.evaluation.evaluate import clinical_columns
from histonote.io.storage import PathLike, Paths, as_path, as_private_as
from histonote.io.tables import TableLike, id_key
from histonote.models.data import group_column, plan_training
from histonote.models.settings import TrainOptions, make_recipe
from histonote.pipeline.inventory import find_slide_files, take_inventory, with_failures
from histonote.pipeline.ownership import claimed
from histonote.pipeline.run_settings import FEATURE_OPTIONS, RunSettings, remembered, updated
from histonote.pipeline.step_cache import StepCache, read_facts
from histonote.pipeline.steps import FEATURES_CHANGED, Steps, extract_settings
from histonote.pipeline.summary import RunResult, conclude, summarise
from histonote.review.run_folder import RunFolder
from histonote.runtime import Progress, silent
from histonote.scheme import load_scheme
from histonote.slides.discovery import slide_id
from histonote.targets import Labels

log = logging.getLogger(__name__)

_PACKAGES = ("histonote", "numpy", "onnxruntime", "openslide-bin", "tifffile", "torch")
_Tables = TableLike | Iterable[TableLike]


def run(
    output: PathLike,
    *,
    reports: _Tables | None = None,
    slides: Paths | None = None,
    features: PathLike | None = None,
    tables: _Tables | None = None,
    mapping: _Tables | None = None,
    pattern: str | None = None,
    columns: Mapping[str, str] | None = None,
    detector: PathLike | None = None,
    id_column: str | None = None,
    text_column: str | None = None,
    scheme: PathLike | None = None,
    labels: str | Sequence[str] | None = None,
    target: str | None = None,
    survival: str | Sequence[str] | None = None,
    clinical: str | Sequence[str] | None = None,
    repeats: int | None = None,
    group_by: str | None = None,
    seed: int | None = None,
    encoder: PathLike | None = None,
    mpp: float | None = None,
    tile_px: int | None = None,
    precision: str | None = None,
    stain: str | None = None,
    max_tiles: int | None = None,
    icc: bool | None = None,
    slide_mpp: float | None = None,
    slide_mpp_table: TableLike | None = None,
    masks: PathLike | None = None,
    scheduler: str | None = None,
    clear: str | Sequence[str] = (),
    check: bool = False,
    progress: Progress = silent,
) -> RunResult:
    """Go from slides and reports to a model, its predictions and a report, all in `output`.

    The folder remembers the options. One that is left out, or None, stays as it was in the last
    run, and at first has the default of the function that it belongs to. Only the steps whose
    inputs, options or corrections have changed are done again.

    Args:
        reports: Whatever `label` reads. They are not needed where `tables` give the labels.
        slides: Slide files, or folders to search.
        features: A folder of bags, in place of extraction. `slides` are then only for `review`.
        tables: Tables of labels or other values. They overrule the reports.
        mapping, pattern, columns: As for `build_cohort`.
        detector, id_column, text_column: As for `label`.
        scheme, labels, target, survival, repeats, group_by, seed: As for `train`.
        clinical: As for `evaluate`.
        encoder, mpp, tile_px, precision, stain, max_tiles, icc, slide_mpp, slide_mpp_table, masks,
            scheduler: As for `extract`.
        clear: The options to forget, such as "mapping".
        check: Stop after the join and the audit.

    Returns:
        What was not matched, the audit and the scores.

    >>> run("results", features="bags", reports="reports.csv", check=True).without_report
    ()
    >>> run("results").predicted
    12
    """
    given = {k: v for k, v in locals().items() if k in RunSettings.model_fields and v is not None}
    folder, failures = RunFolder(as_path(output)), Failures()
    if not (facts := read_facts(folder.record)) and folder.record.exists() and not given:
        raise InputError(folder.record, "is damaged, and the options are lost", "give them again")
    last = remembered(facts, folder.root)
    with as_private_as([reports, tables, mapping, last.reports, last.tables, last.mapping]):
        settings = updated(last, given, [clear] if isinstance(clear, str) else clear, folder.root)
    options, loaded = _train_options(settings), load_scheme(settings.scheme)
    chosen = loaded.choose(settings.labels) if settings.learns_labels else ()
    extract_settings(settings)  # which checks them
    features_changed = any(
        name in given or getattr(last, name) != getattr(settings, name) for name in FEATURE_OPTIONS
    )
    files = find_slide_files(folder, settings.slides)
    inventory = take_inventory(folder, files, settings.features, failures)
    inputs = [*settings.reports, *settings.tables, *settings.mapping]

    with as_private_as(inputs), claimed(folder, inputs):
        steps = Steps(
            folder, settings, loaded, StepCache(folder.record, failures), failures, progress
        )
        steps.cache.facts.setdefault("scheme", loaded.model_dump())  # for `review`, from the start
        steps.label()
        counts = Counter(id_key(slide_id(path)) for path in files)
        joined, report_ids = steps.join(inventory, counts)
        cohort = dataclasses.replace(joined.as_cohort(folder.cohort, bool(chosen)), labels=chosen)
        outcome = read_target(cohort, settings.target, settings.survival)
        clinical_columns(settings.clinical, cohort, outcome or Labels(columns=cohort.labels))
        group_column(cohort, settings.group_by)
        _remember(steps, features_changed)
        inventory = {slide.slide_id: inventory[slide.slide_id] for slide in cohort.slides}
        audit = steps.audit_bags(steps.audit(cohort, outcome), cohort, inventory)
        result = summarise(steps, joined, report_ids, audit)
        if check or not folder.audit.exists():
            steps.write_json("audit", folder.audit, result.audit.as_json())
        if not folder.predictions.exists():  # or else the earlier run's list says more
            steps.list_slides(inventory)
        _check_cohort(cohort, steps, options)
        if check:
            return result
        if settings.features is None:
            inventory = steps.extract(inventory)
            result = dataclasses.replace(result, audit=steps.audit_bags(audit, cohort, inventory))
        steps.write_json("audit", folder.audit, result.audit.as_json())
        before = len(failures)
        steps.train(joined, cohort, inventory, options)
        steps.predict(cohort, inventory)
        steps.list_slides(with_failures(inventory, failures[before:]))
        return conclude(result, steps, joined, cohort)


def _train_options(settings: RunSettings) -> TrainOptions:
    return TrainOptions(
        recipe=make_recipe("default", seed=settings.seed, repeats=settings.repeats),
        group_by=settings.group_by,
        target=settings.target,
        survival=settings.survival,
    )


def _remember(steps: Steps, features_changed: bool) -> None:
    """Called once the inputs have been joined, so that a mistyped option is not remembered."""
    steps.cache.facts |= {
        "versions": {"python": python_version(), **{name: _version(name) for name in _PACKAGES}},
        "folder": str(steps.folder.root.resolve()),
        "settings": steps.settings.as_json(),
        "scheme": steps.scheme.model_dump(),
        **({FEATURES_CHANGED: True} if features_changed else {}),
    }
    steps.cache.save()


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # installed under another name, as onnxruntime-gpu is
        return None


def _check_cohort(cohort: Cohort, steps: Steps, options: TrainOptions) -> None:
    """Say how the join went, and refuse a cohort that training or scoring would refuse."""
    plan = plan_training(cohort, steps.scheme, options)
    plan.target.read(cohort.slides, cohort.path)  # a test row may have a class that is not learned
    usable, slides = len(plan.slides), len(cohort.slides)
    log.info("%s: %d of %d slides can be trained on.", cohort.path, usable, slides)
    if usable < sum(slide.split != "test" for slide in cohort.slides) / 2:
        message = "Most slides have no label. If that is a mistake, press Ctrl-C and see %s."
        log.warning(message, steps.folder.remarks)
