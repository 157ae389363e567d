"""The order of a run's steps, and the checks that stop it before the slow ones."""

import json
import logging
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import TypedDict, Unpack

from histonote.cohort import Cohort
from histonote.errors import Failures, InputError
from histonote.files import PathLike, Paths, as_paths
from histonote.mil.ensemble.targets import make_targets
from histonote.mil.hierarchy import Hierarchy
from histonote.mil.recipes import make_recipe
from histonote.mil.splits import group_column, groups, learnable_cases
from histonote.progress import Progress, silent
from histonote.results.folder import RunFolder
from histonote.results.ledger import Ledger
from histonote.scheme import Scheme, load_scheme
from histonote.slides.extraction import extract
from histonote.slides.status import STATUS_FILE
from histonote.text import DEFAULT_DETECTOR
from histonote.workflows.bags import claim_bags
from histonote.workflows.chain.inventory import (
    Inventory,
    find_slide_files,
    take_inventory,
    with_failures,
    with_results,
)
from histonote.workflows.chain.ownership import claimed
from histonote.workflows.chain.steps import Steps
from histonote.workflows.chain.summary import RunResult, conclude, summarise

log = logging.getLogger(__name__)

_PACKAGES = ("histonote", "numpy", "onnxruntime", "openslide-bin", "tifffile", "torch")


class ExtractOptions(TypedDict, total=False):
    encoder: PathLike
    mpp: float | None
    tile_px: int | None
    precision: str
    stain: str
    slide_mpp: float | None
    slide_mpp_table: PathLike | None
    masks: PathLike | None
    scheduler: str | None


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
    labels: Sequence[str] | None = None,
    group_by: str | None = None,
    seed: int = 0,
    check: bool = False,
    progress: Progress = silent,
    **extraction: Unpack[ExtractOptions],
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
        detector, id_column, text_column: As for `label`.
        scheme, labels, group_by, seed: As for `train`.
        check: Stop after the join and the audit.
        extraction: Options of `extract`.
    """
    reports, slides, tables, mapping = map(as_paths, (reports, slides, tables, mapping))
    bags = None if features is None else Path(features)
    _check_options(reports, slides, bags, extraction)
    make_recipe("default", seed=seed)
    folder, failures, definitions = RunFolder(Path(output)), Failures(), load_scheme(scheme)
    names = definitions.choose(labels)
    chosen = names if labels else None
    files = find_slide_files(folder, slides)
    inventory = take_inventory(folder, files, bags, failures)
    settings = {
        "reports": reports, "slides": slides, "features": bags, "tables": tables,
        "mapping": mapping, "pattern": pattern, "detector": detector, "id_column": id_column,
        "text_column": text_column, "scheme": scheme, "labels": chosen or (),
        "group_by": group_by, "seed": seed,
        "columns": [f"{ours}={theirs}" for ours, theirs in (columns or {}).items()],
        **(extraction if bags is None else {}),
    }  # fmt: skip

    with claimed(folder, [*reports, *tables, *mapping]):
        ledger = Ledger(folder.record, failures)
        _record(ledger, settings, definitions)
        steps = Steps(folder, ledger, scheme, definitions, chosen, progress)
        steps.label(reports, [*tables, *mapping], detector, (id_column, text_column))
        cohort = steps.join(inventory.keys(), tables, mapping, pattern, columns)
        summary = summarise(folder, cohort, steps.audit(), failures)
        if not folder.predictions.exists():  # or else the earlier run's list says more
            steps.list_slides(inventory)
        _check_cohort(cohort, Hierarchy(definitions, names), group_by, folder)
        if check:
            return summary
        if bags is None:
            inventory = _extract(steps, files, inventory, failures, extraction)
        before = len(failures)
        steps.train(cohort, inventory, bags or folder.bags, group_by, seed)
        steps.predict(cohort, inventory)
        inventory = with_failures(inventory, failures[before:])
        steps.list_slides(inventory)
        return conclude(summary, steps, failures)


def _record(ledger: Ledger, settings: Mapping[str, object], scheme: Scheme) -> None:
    """Options are not remembered, and a forgotten one can cost a night's extraction: say so."""
    before, now = ledger.facts.get("settings", {}), json.loads(json.dumps(settings, default=str))
    for name in sorted(before.keys() & now.keys() - {"reports", "slides", "features"}):
        if before[name] != now[name]:
            message = "The last run had %s %s, not %s. If that was meant to stay, press Ctrl-C."
            log.warning(message, name, _shown(before[name]), _shown(now[name]))
    versions = {"python": python_version(), **{name: _version(name) for name in _PACKAGES}}
    ledger.facts |= {"versions": versions, "settings": now, "scheme": scheme.model_dump()}
    ledger.save()


def _shown(setting: object) -> str:
    text = ", ".join(setting) if isinstance(setting, list) else setting
    return "none" if text in (None, "") else str(text)


def _extract(
    steps: Steps,
    files: Sequence[Path],
    inventory: Inventory,
    failures: Failures,
    options: ExtractOptions,
) -> Inventory:
    """Each bag records what it was made from, so this step needs no entry in the ledger."""
    folder = steps.folder.bags
    overwrite = claim_bags(folder, "run")
    result = extract(files, folder, overwrite=overwrite, progress=steps.progress, **options)
    failures.extend(result.failures)
    if any(slide.bag and not slide.reused for slide in result.slides):
        steps.ledger.redone.append("extract")
    inventory = with_results(inventory, result.slides)
    if not any(item.bag for item in inventory.values()):
        steps.list_slides(inventory)
        remedy = f"see the causes in {folder / STATUS_FILE}"
        raise InputError("--slides", "no slide could be extracted", remedy)
    return inventory


def _check_options(
    reports: Sequence[Path], slides: Sequence[Path], features: Path | None, options: ExtractOptions
) -> None:
    if unknown := options.keys() - ExtractOptions.__annotations__.keys():
        raise TypeError(f"run() got an unexpected keyword argument {min(unknown)!r}")
    if not reports:
        raise InputError("run", "no reports are named", "add --reports")
    if not slides and features is None:
        raise InputError("run", "no slides are named", "add --slides, or --features for bags")


def _check_cohort(
    cohort: Cohort, hierarchy: Hierarchy, group_by: str | None, folder: RunFolder
) -> None:
    """Say how the join went, and refuse a cohort that training would refuse or could not use."""
    slides, labelled = len(cohort.cases), sum(bool(case.labels) for case in cohort.cases)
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


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # installed under another name, as onnxruntime-gpu is
        return None
