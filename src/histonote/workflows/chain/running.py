"""The order of a run's steps, and the checks that stop it before the slow ones."""

import logging
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import TypedDict, Unpack

from histonote.cohort import Cohort
from histonote.errors import Failures, InputError
from histonote.files import PathLike, Paths, as_paths
from histonote.mil.recipes import make_recipe
from histonote.mil.splits import group_column
from histonote.progress import Progress, silent
from histonote.scheme import load_scheme
from histonote.slides.extraction import extract
from histonote.text import DEFAULT_DETECTOR
from histonote.workflows.chain.folder import Folder
from histonote.workflows.chain.inventory import (
    find_slide_files,
    take_inventory,
    with_failures,
    with_results,
)
from histonote.workflows.chain.steps import Steps
from histonote.workflows.chain.summary import Summary, conclude, summarise
from histonote.workflows.ledger import Ledger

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
) -> Summary:
    """From slides and reports to a model, its predictions and a report, all in `output`.

    Called again, it redoes only the steps whose inputs, settings or corrections have changed.

    Args:
        reports: Whatever `label` reads.
        slides: Slide files, or folders to search.
        features: A folder of bags, in place of extraction. `slides` are then only for `review`.
        tables: Tables of labels that overrule the reports, and that corrections overrule.
        mapping, pattern: As for `build_cohort`, where names alone do not join slides to reports.
        detector, id_column, text_column: As for `label`.
        scheme, labels, group_by, seed: As for `train`.
        check: Stop after the join and the audit.
        extraction: Options of `extract`.
    """
    reports, slides, tables, mapping = map(as_paths, (reports, slides, tables, mapping))
    bags = None if features is None else Path(features)
    _check_options(reports, slides, bags, extraction)
    make_recipe("default", seed=seed)
    folder, failures, definitions = Folder(Path(output)), Failures(), load_scheme(scheme)
    names = definitions.choose(labels)
    files = find_slide_files(folder, slides)
    inventory = take_inventory(folder, files, bags, failures)
    settings = {
        "reports": reports, "slides": slides, "features": bags, "tables": tables,
        "mapping": mapping, "pattern": pattern, "detector": detector, "id_column": id_column,
        "text_column": text_column, "scheme": scheme, "labels": names, "group_by": group_by,
        "seed": seed, **(extraction if bags is None else {}),
    }  # fmt: skip

    with folder.claimed([*reports, *tables, *mapping]):
        ledger = Ledger(folder.record, failures)
        ledger.facts |= {
            "versions": {
                "python": python_version(),
                **{name: _version(name) for name in _PACKAGES},
            },
            "settings": settings,
            "scheme": definitions.model_dump(),
        }
        ledger.save()
        steps = Steps(folder, ledger, scheme, definitions, names if labels else None, progress)
        steps.label(reports, detector, (id_column, text_column))
        cohort = steps.join(inventory.keys(), tables, mapping, pattern)
        summary = summarise(folder, cohort, steps.audit(), failures)
        try:
            _check_cohort(cohort, names, group_by, summary)
            if check:
                return summary
            if bags is None:
                result = extract(
                    files, folder.bags, overwrite=True, progress=progress, **extraction
                )
                failures.extend(result.failures)
                ledger.redone += ["extract"] * any(s.bag and not s.reused for s in result.slides)
                inventory = with_results(inventory, result.slides)
                if not any(item.bag for item in inventory.values()):
                    remedy = f"see the causes in {folder.bags / 'status.csv'}"
                    raise InputError(slides[0], "no slide could be extracted", remedy)
            steps.train(cohort, inventory, bags or folder.bags, group_by, seed)
            steps.predict(cohort, inventory)
            inventory = with_failures(inventory, failures)
        finally:
            steps.list_slides(inventory)
        return conclude(summary, steps, inventory, failures)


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
    cohort: Cohort, labels: Sequence[str], group_by: str | None, summary: Summary
) -> None:
    """Say how the join went, and refuse a cohort that could teach nothing."""
    slides, labelled = len(cohort.cases), sum(bool(case.labels) for case in cohort.cases)
    log.info("%s: %d of %d slides have a label.", cohort.path, labelled, slides)
    if labelled < slides / 2:
        message = "Most slides have no label. If that is a mistake, press Ctrl-C and see %s."
        log.warning(message, summary.folder / "cohort.remarks.csv")
    group_column(cohort, group_by)
    taught = [case for case in cohort.cases if case.split != "test"]
    classes = ({case.labels[n].target for case in taught if n in case.labels} for n in labels)
    if not any(len(each) > 1 for each in classes):
        cause = (
            "no label is present on one slide and absent on another, so there is nothing to learn"
        )
        remedy = "check the reports with `histonote label --format html`, or add other cases"
        raise InputError(cohort.path, cause, remedy)


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # installed under another name, as onnxruntime-gpu is
        return None
