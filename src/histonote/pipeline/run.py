"""`run`: the order of its steps. All that can be checked is, before the slow ones."""

import json
import logging
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from platform import python_version

from histonote import slides as defaults
from histonote.cohort import Cohort
from histonote.errors import Failures, InputError
from histonote.io.storage import PathLike, Paths, as_paths
from histonote.models.data import group_column, groups, learnable_cases
from histonote.models.hierarchy import Hierarchy, make_targets
from histonote.models.settings import make_recipe
from histonote.notes import DEFAULT_DETECTOR
from histonote.pipeline.ownership import claimed
from histonote.pipeline.step_cache import StepCache
from histonote.pipeline.steps import (
    Steps,
    find_slide_files,
    report_columns,
    take_inventory,
    with_failures,
)
from histonote.pipeline.summary import RunResult, conclude, summarise
from histonote.review.run_folder import RunFolder
from histonote.runtime import Progress, silent
from histonote.scheme import Scheme, load_scheme

log = logging.getLogger(__name__)

_NO_PATIENTS = (
    "Each report counts as one patient. If a patient can have several, name their column, as in "
    "--column patient_id=MRN; otherwise the scores will be too high."
)


def check_inputs(reports: Sequence[Path], slides: Sequence[Path], features: Path | None) -> None:
    if not reports:
        raise InputError("run", "no reports are named", "add --reports")
    if not slides and features is None:
        raise InputError("run", "no slides are named", "add --slides, or --features for bags")


def check_cohort(
    cohort: Cohort, hierarchy: Hierarchy, group_by: str | None, folder: RunFolder
) -> None:
    """Say how the join went, and refuse a cohort that training would refuse or could not use."""
    slides, labelled = len(cohort.slides), sum(bool(case.labels) for case in cohort.slides)
    log.info("%s: %d of %d slides have a label.", cohort.path, labelled, slides)
    if labelled < slides / 2:
        message = "Most slides have no label. If that is a mistake, press Ctrl-C and see %s."
        log.warning(message, folder.remarks)
    column, taught = group_column(cohort, group_by), learnable_cases(cohort)
    if len({case.patient for case in taught}) < 2:
        cause = "fewer than two patients have labels and no test slide"
        raise InputError(cohort.path, cause, f"add other cases, and see {folder.remarks}")
    if not make_targets(taught, hierarchy).varied.any():
        cause = "the labelled slides do not differ in any label, so there is nothing to learn"
        remedy = "check the reports with `histonote label --format html`, or add other cases"
        raise InputError(cohort.path, cause, remedy)
    groups(taught, column, cohort.path)
    if all(case.patient_id == case.report_id and not case.source for case in taught):
        log.info(_NO_PATIENTS)


_PACKAGES = ("histonote", "numpy", "onnxruntime", "openslide-bin", "tifffile", "torch")
_MAY_MOVE = {"reports", "slides", "features"}
_OPTIONS = {"tables": "table", "columns": "column"}


def record_settings(
    ledger: StepCache, folder: RunFolder, settings: Mapping[str, object], scheme: Scheme
) -> None:
    now = json.loads(json.dumps(settings, default=str))
    if folder.bags.exists() or folder.model.exists():
        _warn_of_changes(ledger.facts.get("settings", {}), now)
    ledger.facts |= {
        "versions": {"python": python_version(), **{name: _version(name) for name in _PACKAGES}},
        "folder": str(folder.root.resolve()),
        "settings": now,
        "scheme": scheme.model_dump(),
    }
    ledger.save()


def _warn_of_changes(before: Mapping[str, object], now: Mapping[str, object]) -> None:
    """Options are not remembered, and a forgotten one can cost a night's extraction."""
    for name in sorted(before.keys() & now.keys() - _MAY_MOVE):
        if before[name] != now[name]:
            option = _OPTIONS.get(name, name).replace("_", "-")
            message = "--%s is %s, and was %s in the last run. If that is a mistake, press Ctrl-C."
            log.warning(message, option, _shown(now[name]), _shown(before[name]))


def _shown(setting: object) -> str:
    text = ", ".join(setting) if isinstance(setting, list) else setting
    return "not given" if text in (None, "") else str(text)


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # installed under another name, as onnxruntime-gpu is
        return None


def run(
    output: PathLike,
    *,
    reports: Paths,
    slides: Paths = (),
    features: PathLike | None = None,
    tables: Paths = (),
    mapping: Paths = (),
    pattern: str | None = None,
    columns: Mapping[str, str] | None = None,
    detector: PathLike = DEFAULT_DETECTOR,
    id_column: str = "id",
    text_column: str = "text",
    scheme: PathLike | None = None,
    labels: str | Sequence[str] | None = None,
    group_by: str | None = None,
    seed: int = 0,
    encoder: PathLike = defaults.ENCODER,
    mpp: float | None = None,
    tile_px: int | None = None,
    precision: str = defaults.FAST,
    stain: str = "none",
    slide_mpp: float | None = None,
    slide_mpp_table: PathLike | None = None,
    masks: PathLike | None = None,
    scheduler: str | None = None,
    check: bool = False,
    progress: Progress = silent,
) -> RunResult:
    """From slides and reports to a model, its predictions and a report, all in `output`.

    Called again, it redoes only the steps whose inputs, settings or corrections have changed.

    Args:
        reports: Whatever `label` reads.
        slides: Slide files, or folders to search.
        features: A folder of bags, in place of extraction. `slides` are then only for `review`.
        tables: Tables of labels that overrule the reports, and that corrections overrule.
        mapping, pattern: As for `build_cohort`, where names alone do not join slides to reports.
        columns: As for `build_cohort`: the names of the columns in `tables` and `mapping`.
            That of `patient_id` holds for the reports too.
        detector, id_column, text_column: As for `label`.
        scheme, labels, group_by, seed: As for `train`.
        encoder, mpp, tile_px, precision, stain, slide_mpp, slide_mpp_table, masks, scheduler:
            As for `extract`.
        check: Stop after the join and the audit.
    """
    reports, slides, tables, mapping = map(as_paths, (reports, slides, tables, mapping))
    bags = None if features is None else Path(features)
    check_inputs(reports, slides, bags)
    make_recipe("default", seed=seed)
    folder, failures, loaded = RunFolder(Path(output)), Failures(), load_scheme(scheme)
    chosen = loaded.choose(labels) if labels else None
    files = find_slide_files(folder, slides)
    inventory = take_inventory(folder, files, bags, failures)
    extraction = {
        "encoder": encoder, "mpp": mpp, "tile_px": tile_px, "precision": precision, "stain": stain,
        "slide_mpp": slide_mpp, "slide_mpp_table": slide_mpp_table, "masks": masks,
        "scheduler": scheduler,
    }  # fmt: skip
    settings = {
        "reports": reports, "slides": slides, "features": bags, "tables": tables,
        "mapping": mapping, "pattern": pattern, "detector": detector, "id_column": id_column,
        "text_column": text_column, "scheme": scheme, "labels": chosen or (),
        "group_by": group_by, "seed": seed,
        "columns": [f"{ours}={theirs}" for ours, theirs in (columns or {}).items()],
        **(extraction if bags is None else {}),
    }  # fmt: skip
    names = report_columns(id_column, text_column, columns or {}, loaded)

    with claimed(folder, [*reports, *tables, *mapping]):
        steps = Steps(
            folder, StepCache(folder.record, failures), failures, scheme, loaded, chosen, progress
        )
        steps.ledger.facts.setdefault("scheme", loaded.model_dump())  # for `review`, from the start
        steps.label(reports, [*tables, *mapping], detector, names)
        record_settings(steps.ledger, folder, settings, loaded)
        cohort = steps.join(inventory.keys(), tables, mapping, pattern, columns)
        result = summarise(folder, cohort, steps.audit(), failures)
        if not folder.predictions.exists():  # or else the earlier run's list says more
            steps.list_slides(inventory)
        check_cohort(cohort, Hierarchy(loaded, loaded.choose(chosen)), group_by, folder)
        if check:
            return result
        if bags is None:
            inventory = steps.extract(files, inventory, extraction)
        before = len(failures)
        steps.train(cohort, inventory, bags or folder.bags, group_by, seed)
        steps.predict(cohort, inventory)
        steps.list_slides(with_failures(inventory, failures[before:]))
        return conclude(result, steps)
