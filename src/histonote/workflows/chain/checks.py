"""What stops a run, or warns, before its slow steps."""

import logging
from collections.abc import Sequence
from pathlib import Path

from histonote.cohort import Cohort
from histonote.errors import InputError
from histonote.mil.ensemble.targets import make_targets
from histonote.mil.hierarchy import Hierarchy
from histonote.mil.splits import group_column, groups, learnable_cases
from histonote.results.folder import RunFolder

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
    if all(case.patient_id == case.report_id and not case.source for case in taught):
        log.info(_NO_PATIENTS)
