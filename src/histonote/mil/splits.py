"""Which slides train, and how they are split or folded. No patient is ever on two sides."""

import logging
import random
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from histonote.cohort import Case, Cohort
from histonote.errors import InputError
from histonote.tables import column_name

log = logging.getLogger(__name__)


def learnable_cases(cohort: Cohort) -> list[Case]:
    """The labelled rows of patients who have no test slide, in order of slide id."""
    tested = {case.patient for case in cohort.cases if case.split == "test"}
    rows = [case for case in cohort.cases if case.split != "test" and case.labels]
    if leaked := [case for case in rows if case.patient in tested]:
        message = "%s: left out %d training slides, because their %d patients have test slides too."
        log.warning(message, cohort.path, len(leaked), len({case.patient for case in leaked}))
    if odd := sorted({case.split for case in rows if case.split not in ("", "train", "val")}):
        message = "%s: rows whose split is %s are trained on; only split test is held out."
        log.warning(message, cohort.path, " or ".join(odd[:5]))
    return sorted((case for case in rows if case.patient not in tested), key=lambda c: c.slide_id)


def validation_slides(
    cases: Sequence[Case], subtypes: Collection[str], share: float, seed: int
) -> set[str]:
    """The slides of the patients that the table marks for validation, or else of a drawn share.

    The draw is stratified by which of `subtypes` a patient has. It needs two patients or more.
    """
    strata: dict[str, set[str]] = defaultdict(set)
    for case in cases:
        strata[case.patient].update(
            name for name, label in case.labels.items() if name in subtypes and label.target == 1
        )
    named = {case.patient for case in cases if case.patient_id}
    chosen = {case.patient for case in cases if case.split == "val"}
    if not 0 < len(chosen) < len(strata):
        # Evenly spaced picks from a list sorted by stratum give each stratum its share.
        order = sorted(strata, key=lambda each: (each in named, each))
        random.Random(seed).shuffle(order)
        order.sort(key=lambda each: sorted(strata[each]))
        count = max(1, round(share * len(order)))
        chosen = {order[int((pick + 0.5) * len(order) / count)] for pick in range(count)}
    return {case.slide_id for case in cases if case.patient in chosen}


def group_column(cohort: Cohort, name: str | None) -> str | None:
    """The column that `name` means; None for the patient, who is always kept whole."""
    column = column_name(name or "patient")
    if column in ("patient", "patient_id", "case_id"):
        return None
    if column not in (found := {each: None for case in cohort.cases[:1] for each in case.cells}):
        cause = f"has no column {name} to group by"
        raise InputError(cohort.path, cause, f"choose one of {', '.join(found)}")
    return column


def groups(cases: Sequence[Case], column: str | None, path: Path) -> list[int]:
    """Number the cases so that one patient, and one value of `column`, has one number.

    A patient with slides from two sites thus joins those sites.
    """
    nodes: dict[object, int] = {}
    links = []
    for case in cases:
        value = case.cells.get(column, "").casefold() if column else ""
        ends = (case.patient, (column, value) if value else case.patient)
        links.append([nodes.setdefault(end, len(nodes)) for end in ends])
    patients, values = np.transpose(links)
    graph = coo_array((np.ones(len(cases)), (patients, values)), shape=(len(nodes),) * 2)
    count, components = connected_components(graph, directed=False)
    if count < 2:
        cause = f"all its usable slides form one group by {column} and patient"
        raise InputError(path, cause, "group by another column, or by patient alone")
    if column and (blank := int((patients == values).sum())):
        message = "%s: %d slides have no %s, so they are grouped by patient."
        log.warning(message, path, blank, column)
    numbers: list[int] = components[patients].tolist()
    return numbers


def assign_folds(
    cases: Sequence[Case], numbers: Sequence[int], labels: Sequence[str], folds: int, seed: int
) -> dict[str, int]:
    """Each slide's fold, with the groups `numbers` whole and each label's classes spread evenly.

    There are fewer than `folds` only if there are fewer groups.
    """
    targets = np.array([case.targets(labels) for case in cases])
    counts = np.zeros((max(numbers) + 1, 2 * len(labels) + 1))
    np.add.at(counts, numbers, np.column_stack([targets == 1, targets == 0, [1] * len(cases)]))
    shares = counts / counts.sum(axis=0).clip(min=1)
    # The groups that hold most of some class go first, each to where its classes are scarcest.
    order = np.random.default_rng(seed).permutation(len(shares))
    loads, fold_of = np.zeros((folds, shares.shape[1])), {}
    for group in sorted(order, key=lambda each: -shares[each].max()):
        fold_of[group] = int(np.argmin(loads @ shares[group]))
        loads[fold_of[group]] += shares[group]
    return {case.slide_id: fold_of[group] for case, group in zip(cases, numbers, strict=True)}


def one_fold(
    cases: Sequence[Case], column: str | None, cohort: Cohort, share: float, seed: int
) -> set[str]:
    """The slides of about `share` of the patients, in whole groups by `column`."""
    numbers = groups(cases, column, cohort.path)
    folds = assign_folds(cases, numbers, cohort.labels, round(1 / share), seed)
    last = max(folds.values())  # the first holds the largest group
    return {slide_id for slide_id, fold in folds.items() if fold == last}
