"""`run`: the order of its steps. All that can be checked is, before the slow ones."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from histonote.errors import Failures
from histonote.files import PathLike, Paths, as_paths
from histonote.mil.hierarchy import Hierarchy
from histonote.mil.recipes import make_recipe
from histonote.progress import Progress, silent
from histonote.results.folder import RunFolder
from histonote.results.ledger import Ledger
from histonote.scheme import load_scheme
from histonote.slides import defaults
from histonote.text import DEFAULT_DETECTOR
from histonote.workflows.chain.checks import check_cohort, check_inputs
from histonote.workflows.chain.conclusion import conclude, summarise
from histonote.workflows.chain.inventory import (
    find_slide_files,
    take_inventory,
    with_failures,
)
from histonote.workflows.chain.own_files import claimed
from histonote.workflows.chain.patients import report_columns
from histonote.workflows.chain.result import RunResult
from histonote.workflows.chain.settings import record_settings
from histonote.workflows.chain.steps import Steps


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
            folder, Ledger(folder.record, failures), failures, scheme, loaded, chosen, progress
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
