"""Training data: matching slides to bags, splitting by patient, and sampling tiles."""

import contextlib
import logging
import random
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from histonote.cohort import Cohort, SlideRecord
from histonote.errors import Failures, InputError
from histonote.io.bags import Origin, check_one_set, commonest, differences, only_bag, read_bag
from histonote.io.storage import writing
from histonote.io.tables import column_name
from histonote.runtime import Progress

log = logging.getLogger(__name__)


def check_origin(found: Origin, wanted: Origin, path: Path, owner: str) -> None:
    """Raise if the bag at `path` is known to differ from `owner`, such as "the model's"."""
    if named := differences(found, wanted):
        cause = f"its features are unlike {owner}: {'; '.join(named)}"
        raise InputError(path, cause, "extract it again with the same encoder and scale")


@dataclass(frozen=True)
class Example:
    """A labelled slide whose bag is sound. The features stay on disk until they are needed."""

    case: SlideRecord
    path: Path


def find_examples(
    cases: Sequence[SlideRecord],
    bags: Mapping[str, Sequence[Path]],
    folder: Path,
    failures: Failures,
    progress: Progress,
) -> tuple[list[Example], Origin]:
    """Read each case's bag once, and keep those of the commonest origin. `bags` lie in `folder`."""
    if not any(case.slide_id in bags for case in cases):
        here, wanted = next(iter(bags.values()))[0].name, cases[0].slide_id
        cause = f"no bag matches a slide id: {here} is here, {wanted} is wanted"
        raise InputError(folder, cause, "make slide_id the bag's file name without its extension")
    check_one_set(bags)

    origins: list[tuple[Example, Origin]] = []
    for done, case in enumerate(cases, start=1):
        try:
            if case.slide_id not in bags:
                cause = f"has no bag for slide {case.slide_id}"
                raise InputError(folder, cause, "extract that slide, or remove its row")
            path = only_bag(case.slide_id, bags[case.slide_id])
            origins.append((Example(case, path), read_bag(path).origin))
        except InputError as error:
            failures.add(error)
        progress("bags checked", done, len(cases))
    if not origins:
        raise InputError(folder, "holds no usable bag of a labelled slide", "mend the bags above")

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


def learnable_cases(cohort: Cohort) -> list[SlideRecord]:
    """The labelled rows of patients who have no test slide, in order of slide id."""
    tested = {case.patient for case in cohort.slides if case.split == "test"}
    rows = [case for case in cohort.slides if case.split != "test" and case.labels]
    if leaked := [case for case in rows if case.patient in tested]:
        message = "%s: left out %d training slides, because their %d patients have test slides too."
        log.warning(message, cohort.path, len(leaked), len({case.patient for case in leaked}))
    if odd := sorted({case.split for case in rows if case.split not in ("", "train", "val")}):
        message = "%s: rows whose split is %s are trained on; only split test is held out."
        log.warning(message, cohort.path, " or ".join(odd[:5]))
    return sorted((case for case in rows if case.patient not in tested), key=lambda c: c.slide_id)


def validation_slides(
    cases: Sequence[SlideRecord], subtypes: Collection[str], share: float, seed: int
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
    if column not in (found := {each: None for case in cohort.slides[:1] for each in case.cells}):
        cause = f"has no column {name} to group by"
        raise InputError(cohort.path, cause, f"choose one of {', '.join(found)}")
    return column


def groups(cases: Sequence[SlideRecord], column: str | None, path: Path) -> list[int]:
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
    cases: Sequence[SlideRecord],
    numbers: Sequence[int],
    labels: Sequence[str],
    folds: int,
    seed: int,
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
    cases: Sequence[SlideRecord], column: str | None, cohort: Cohort, share: float, seed: int
) -> set[str]:
    """The slides of about `share` of the patients, in whole groups by `column`."""
    numbers = groups(cases, column, cohort.path)
    folds = assign_folds(cases, numbers, cohort.labels, round(1 / share), seed)
    last = max(folds.values())  # the first holds the largest group
    return {slide_id for slide_id, fold in folds.items() if fold == last}


KEPT_TILES = 2048
"""Of each bag, for the network to train on. Bag means, and all predictions, use every tile."""
MOST_TILES, FEWEST_TILES = 256, 16
"""Of each bag, in one step."""
_IN_MEMORY_BYTES = 256 << 20


class Samples:
    """Each bag's tiles, shuffled and end to end in one file, so that a draw is one short read."""

    def __init__(
        self, paths: Sequence[Path], file: IO[bytes], rng: np.random.Generator, progress: Progress
    ) -> None:
        self._file, self._rng = file, rng
        means, variances, self._counts = [], [], []
        for done, path in enumerate(paths, start=1):
            tiles = read_bag(path).features
            kept = tiles[rng.permutation(len(tiles))[:KEPT_TILES]]
            file.write(kept.tobytes())
            self._counts.append(len(kept))
            means.append(tiles.mean(axis=0, dtype=np.float64))
            variances.append(kept.var(axis=0, dtype=np.float64))
            progress("bags sampled", done, len(paths))
        self._starts = np.cumsum([0, *self._counts]).tolist()
        self.means: NDArray[np.float64] = np.array(means)
        """(S, E)."""
        self.spread: NDArray[np.float64] = np.sqrt(np.mean(variances, 0) + self.means.var(axis=0))
        """(E,): the tiles' standard deviation, with each bag counting the same."""
        self.tiles_a_step = int(np.clip(np.median(self._counts) / 3, FEWEST_TILES, MOST_TILES))

    def draw(self, bags: Sequence[int], tiles: int) -> NDArray[np.float32]:
        """(bags, tiles, E). A tile is repeated only if its bag has too few."""
        width = self.means.shape[1]
        batch = np.empty((len(bags), tiles, width), np.float32)
        for row, bag in zip(batch, bags, strict=True):
            count = min(self._counts[bag], max(tiles, MOST_TILES))
            start = self._starts[bag] + self._rng.integers(self._counts[bag] - count + 1)
            self._file.seek(start * width * batch.itemsize)
            window = np.frombuffer(self._file.read(count * width * batch.itemsize), np.float32)
            chosen = self._rng.permutation(count)[np.arange(tiles) % count]
            row[:] = window.reshape(count, width)[chosen]
        return batch


@contextlib.contextmanager
def sampled(
    paths: Sequence[Path], folder: Path, rng: np.random.Generator, progress: Progress
) -> Iterator[Samples]:
    """A large sample goes to a nameless file in `folder`, so even a killed run leaves none."""
    with writing(folder), tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(folder)) as file:
        yield Samples(paths, file, rng, progress)
