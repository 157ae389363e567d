"""Which slides a model learns from, their bags, and their folds. This module needs no torch."""

import contextlib
import dataclasses
import itertools
import logging
import random
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from histonote.cohort import Cohort, SlideRecord
from histonote.errors import Failures, InputError, some
from histonote.io.bags import (
    Origin,
    check_one_set,
    commonest,
    differences,
    only_bag,
    read_bag,
    read_header,
)
from histonote.io.columns import PATIENT_COLUMNS, find_column
from histonote.io.ids import HE
from histonote.io.tables import column_name
from histonote.models.hierarchy import Hierarchy, make_targets
from histonote.models.settings import PaperRecipe, TrainOptions
from histonote.runtime import Progress
from histonote.scheme import Scheme
from histonote.targets import Floats, Labels, Target, parse_target

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """What a model is to learn, and from which slides."""

    cohort: Cohort
    scheme: Scheme
    target: Target
    slides: tuple[SlideRecord, ...]
    """In order of id, so that the order of the table's rows does not matter."""
    group_by: str | None
    left_out: Mapping[str, int]
    """The number of the cohort's other slides, by reason."""

    @property
    def values(self) -> Floats:
        """The truth, a row for each slide. A patient's value may stand in another of their rows."""
        if isinstance(self.target, Labels):
            return self.target.read(self.slides, self.cohort.path)
        return self.target.read([*self.slides, *self._rows], self.cohort.path)[: len(self.slides)]

    @property
    def _rows(self) -> list[SlideRecord]:
        patients = {slide.patient for slide in self.slides}
        return [slide for slide in self.cohort.slides if slide.patient in patients]

    def keeping(self, slides: Sequence[SlideRecord], reason: str) -> "Plan":
        """The plan with only `slides`. The others are counted under `reason`."""
        lost = len(self.slides) - len(slides)
        left_out = {**self.left_out, reason: lost} if lost else self.left_out
        return dataclasses.replace(self, slides=tuple(slides), left_out=left_out)

    def check(self) -> None:
        """Raise unless the slides give a model something to tell apart."""
        path = self.cohort.path
        if not self.slides:
            cause = f"has no slide to train on that has a value for {self.target.name}"
            raise InputError(path, cause, "fill in some rows whose split is train or empty")
        if len({slide.patient for slide in self.slides}) < 2:
            cause = "only one patient can be trained on"
            raise InputError(path, cause, "give at least two: one to train and one to validate")
        if not isinstance(self.target, Labels):
            self.target.check(self._rows, path)
        elif not make_targets(
            self.slides, Hierarchy(self.scheme, self.target.outputs)
        ).varied.any():
            cause = f"the slides to train on do not differ in {self.target.name}"
            raise InputError(path, cause, "add slides with other labels")
        groups(self.slides, self.group_by, path)


def plan_training(cohort: Cohort, scheme: Scheme, options: TrainOptions) -> Plan:
    """Choose the target and the slides from the table alone, and raise if they will not do."""
    if options.target is None and options.survival is None:
        return plan_for(cohort, scheme, Labels(columns=cohort.labels), options.group_by)
    if isinstance(options.recipe, PaperRecipe):
        cause = "Batchkala et al.'s networks learn only the scheme's labels"
        raise InputError("--preset", cause, "leave it out, or name a 0/1 column with --labels")
    target = parse_target(_allowed_rows(cohort), cohort.path, options.target, options.survival)
    return plan_for(cohort, scheme, target, options.group_by)


def plan_for(cohort: Cohort, scheme: Scheme, target: Target, group_by: str | None = None) -> Plan:
    """The slides that may be learned from and have a value for `target`."""
    rows = _allowed_rows(cohort)
    if isinstance(target, Labels):
        known = [row for row in rows if scheme.implied(row.labels).keys() & target.outputs]
    else:
        known = list(itertools.compress(rows, ~np.isnan(target.read(rows, cohort.path)[:, 0])))
    everyone = _each_once([slide for slide in cohort.slides if slide.slide_id])
    plan = Plan(cohort, scheme, target, everyone, group_column(cohort, group_by), {})
    plan = plan.keeping(_each_once(rows), "held out").keeping(_each_once(known), "no known value")
    owners = {slide.slide_id: slide.patient for slide in plan.slides}
    if shared := sorted({row.slide_id for row in known if owners[row.slide_id] != row.patient}):
        cause = f"lists a slide under two patients ({some(shared)})"
        raise InputError(cohort.path, cause, "keep one row for each slide")
    plan.check()
    return plan


def _each_once(rows: Sequence[SlideRecord]) -> tuple[SlideRecord, ...]:
    first = {row.slide_id: row for row in reversed(rows)}
    return tuple(first[slide_id] for slide_id in sorted(first))


def _allowed_rows(cohort: Cohort) -> list[SlideRecord]:
    """The rows whose split allows training, of patients who have no test slide."""
    tested = {slide.patient for slide in cohort.slides if slide.split == "test"}
    barred = {slide.slide_id for slide in cohort.slides if not slide.may_train} | {""}
    rows = [slide for slide in cohort.slides if slide.slide_id not in barred]
    if leaked := [slide for slide in rows if slide.patient in tested]:
        message = "%s: left out %d training slides, because their %d patients have test slides too."
        log.warning(message, cohort.path, len(leaked), len({slide.patient for slide in leaked}))
    if len(leaked) == len(rows):
        cause = "has no slide that is not held out, and whose patient has no test slide"
        raise InputError(cohort.path, cause, "mark some patients' rows as train")
    return [slide for slide in rows if slide.patient not in tested]


def learnable_cases(cohort: Cohort) -> list[SlideRecord]:
    """The labelled slides that may be trained on, in order of id."""
    return list(_each_once([slide for slide in _allowed_rows(cohort) if slide.labels]))


def is_other_stain(slide: SlideRecord, bag: Path | None) -> bool:
    """Whether the slide is not H&E. Its table or name decides, and otherwise its pixels did."""
    if slide.stain:
        return slide.stain != HE
    if bag is not None and bag.suffix == ".h5":
        with contextlib.suppress(InputError):  # reported when the bag is read
            return bool(read_header(bag).details.get("slide_stain", HE) != HE)
    return False


def without_other_stains(plan: Plan, bags: Mapping[str, Sequence[Path]]) -> tuple[Plan, bool]:
    """Keep the H&E slides, unless most patients have none. Also returns whether all are H&E."""
    others = {
        slide.slide_id
        for slide in plan.slides
        if is_other_stain(slide, next(iter(bags.get(slide.slide_id, ())), None))
    }
    kept = [slide for slide in plan.slides if slide.slide_id not in others]
    if len({s.patient for s in kept}) < len({s.patient for s in plan.slides}) / 2:
        log.info("%s: most patients have no H&E slide, so all stains are used.", plan.cohort.path)
        return plan, False
    if others:
        message = (
            "%s: left out %d slides that are not H&E (%s); write he in a stain column to use one."
        )
        log.warning(message, plan.cohort.path, len(others), some(sorted(others), 10))
    return plan.keeping(kept, "not H&E"), True


def check_origin(found: Origin, wanted: Origin, source: Path | str, owner: str) -> None:
    """Raise if a bag's features are known to differ from `owner`, such as "the model's"."""
    if named := differences(found, wanted):
        cause = f"its features are unlike {owner}: {'; '.join(named)}"
        raise InputError(source, cause, "extract it again with the same encoder and scale")


@dataclass(frozen=True)
class Example:
    """A slide whose bag is sound. The features stay on disk until they are needed."""

    slide: SlideRecord
    path: Path


def find_examples(
    slides: Sequence[SlideRecord],
    bags: Mapping[str, Sequence[Path]],
    failures: Failures,
    progress: Progress,
) -> tuple[list[Example], Origin]:
    """Read each slide's bag once, and keep those whose features were made in the commonest way."""
    first = next(iter(bags.values()))[0]
    folder = first.parent
    if not any(slide.slide_id in bags for slide in slides):
        cause = f"no bag matches a slide id: {first.name} is here, {slides[0].slide_id} is wanted"
        raise InputError(folder, cause, "make slide_id the bag's file name without its extension")
    check_one_set(bags)

    origins: list[tuple[Example, Origin]] = []
    for done, slide in enumerate(slides, start=1):
        try:
            if slide.slide_id not in bags:
                cause = f"has no bag for slide {slide.slide_id}"
                raise InputError(folder, cause, "extract that slide, or remove its row")
            path = only_bag(slide.slide_id, bags[slide.slide_id])
            origins.append((Example(slide, path), read_bag(path).origin))
        except InputError as error:
            failures.add(error)
        progress("bags checked", done, len(slides))
    if not origins:
        raise InputError(folder, "holds no usable bag to train on", "fix the bags listed above")

    common = commonest([origin for _, origin in origins])
    if common.maker and (bare := [each for _, each in origins].count(Origin(width=common.width))):
        message = "%s: %d bags do not say how they were made; they are taken to be from %s too."
        log.warning(message, folder, bare, common.maker)
    examples = []
    for example, origin in origins:
        try:
            check_origin(origin, common, example.path, "the other bags'")
            examples.append(example)
        except InputError as error:
            failures.add(error)
    return examples, common


def group_column(cohort: Cohort, name: str | None) -> str | None:
    """The column that `name` means; None for the patient, who is always kept in one fold."""
    column = column_name(name or "patient")
    header = cohort.slides[0].cells if cohort.slides else {}
    if column == "patient_id" or (column in PATIENT_COLUMNS and column not in header):
        return None
    return find_column(str(name), header, cohort.path)


def groups(slides: Sequence[SlideRecord], column: str | None, path: Path) -> list[int]:
    """Number the slides so that one patient, and one value of `column`, has one number.

    A patient with slides from two sites thus joins those sites.
    """
    nodes: dict[object, int] = {}
    links = []
    for slide in slides:
        value = slide.cells.get(column, "").casefold() if column else ""
        ends = (slide.patient, (column, value) if value else slide.patient)
        links.append([nodes.setdefault(end, len(nodes)) for end in ends])
    patients, values = np.transpose(links)
    graph = coo_array((np.ones(len(slides)), (patients, values)), shape=(len(nodes),) * 2)
    count, components = connected_components(graph, directed=False)
    if count < 2:
        cause = f"all its usable slides form one group by {column} and patient"
        raise InputError(path, cause, "group by another column, or by patient alone")
    if column and (blank := int((patients == values).sum())):
        message = "%s: %d slides have no %s, so they are grouped by patient."
        log.warning(message, path, blank, column)
    numbers: list[int] = components[patients].tolist()
    return numbers


def label_marks(slides: Sequence[SlideRecord], labels: Sequence[str]) -> NDArray[np.bool_]:
    """For `assign_folds`: where each label is present, and where it is absent."""
    targets = np.array([slide.targets(labels) for slide in slides])
    return np.column_stack([targets == 1, targets == 0])


def assign_folds(
    numbers: Sequence[int], marks: NDArray[np.bool_], folds: int, seed: int
) -> NDArray[np.int64]:
    """Each row's fold, with the groups `numbers` whole and each column of `marks` spread evenly.

    There are fewer than `folds` only if there are fewer groups.
    """
    counts = np.zeros((max(numbers) + 1, marks.shape[1] + 1))
    np.add.at(counts, numbers, np.column_stack([marks, np.ones(len(marks))]))
    shares = counts / counts.sum(axis=0).clip(min=1)
    # The groups that hold most of some class go first, each to where its classes are scarcest.
    order = np.random.default_rng(seed).permutation(len(shares))
    loads, fold_of = np.zeros((folds, shares.shape[1])), np.zeros(len(shares), np.int64)
    for group in sorted(order, key=lambda each: -shares[each].max()):
        fold_of[group] = np.argmin(loads @ shares[group])
        loads[fold_of[group]] += shares[group]
    return fold_of[list(numbers)]


def one_fold(
    slides: Sequence[SlideRecord], column: str | None, cohort: Cohort, share: float, seed: int
) -> set[str]:
    """The slides of about `share` of the patients, in whole groups by `column`."""
    numbers, marks = groups(slides, column, cohort.path), label_marks(slides, cohort.labels)
    folds = assign_folds(numbers, marks, round(1 / share), seed)
    last = folds == folds.max()  # the first holds the largest group
    return {slide.slide_id for slide, chosen in zip(slides, last, strict=True) if chosen}


def validation_slides(
    slides: Sequence[SlideRecord], subtypes: Collection[str], share: float, seed: int
) -> set[str]:
    """The slides of the patients that the table marks for validation, or else of a drawn share.

    The draw is stratified by which of `subtypes` a patient has. It needs two patients or more.
    """
    strata: dict[str, set[str]] = defaultdict(set)
    for slide in slides:
        strata[slide.patient].update(
            name for name, label in slide.labels.items() if name in subtypes and label.target == 1
        )
    named = {slide.patient for slide in slides if slide.patient_id}
    chosen = {slide.patient for slide in slides if slide.split == "val"}
    if not 0 < len(chosen) < len(strata):
        # Evenly spaced picks from a list sorted by stratum give each stratum its share.
        order = sorted(strata, key=lambda each: (each in named, each))
        random.Random(seed).shuffle(order)
        order.sort(key=lambda each: sorted(strata[each]))
        count = max(1, round(share * len(order)))
        chosen = {order[int((pick + 0.5) * len(order) / count)] for pick in range(count)}
    return {slide.slide_id for slide in slides if slide.patient in chosen}
