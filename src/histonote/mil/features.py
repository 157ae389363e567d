"""Matching a cohort's slides to bag files, and keeping bags of different kinds apart."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.bag import BAG_SUFFIXES, Bag, Extraction, read_bag
from histonote.cohort import Case
from histonote.errors import Failures, InputError
from histonote.files import check_file, file_id, find_files
from histonote.progress import Progress
from histonote.tables import id_key

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FeatureSpace:
    width: int
    extraction: Extraction | None

    @classmethod
    def of(cls, bag: Bag) -> "FeatureSpace":
        return cls(bag.width, bag.extraction)

    def check(self, other: "FeatureSpace", path: Path, owner: str) -> None:
        """Raise if the bag at `path`, of space `other`, is known to differ from `owner`'s."""
        remedy = "extract it again with the same encoder and scale"
        if other.width != self.width:
            cause = f"its features have width {other.width}, but {owner} {self.width}"
            raise InputError(path, cause, remedy)
        if self.extraction and other.extraction and other.extraction != self.extraction:
            cause = f"its features are from {other.extraction}, but {owner} {self.extraction}"
            raise InputError(path, cause, remedy)


@dataclass(frozen=True)
class Example:
    """A labelled slide whose bag is sound. The features stay on disk until they are needed."""

    case: Case
    path: Path


def bags_by_id(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """Group bag files by slide id. CLAM writes each bag twice, so HDF5 stands in for `.pt`."""
    groups = defaultdict(list)
    for path in paths:
        groups[id_key(file_id(path, BAG_SUFFIXES))].append(path)
    return {
        slide_id: [path for path in group if path.suffix.lower() != ".pt"] or group
        for slide_id, group in groups.items()
    }


def only_bag(slide_id: str, paths: Sequence[Path]) -> Path:
    if len(paths) > 1:
        cause = f"slide {slide_id} has a second bag, {paths[1]}"
        raise InputError(paths[0], cause, "rename or remove one of them")
    return paths[0]


def find_examples(
    cases: Sequence[Case], folder: Path, failures: Failures, progress: Progress
) -> tuple[list[Example], FeatureSpace]:
    """Read each case's bag once, and keep those of the commonest feature space."""
    files = find_files(folder, BAG_SUFFIXES)
    if files == [folder]:
        check_file(folder, "bags", BAG_SUFFIXES)
    bags = bags_by_id(files)
    if not any(case.slide_id in bags for case in cases):
        cause = f"no bag matches a slide id: {files[0].name} is here, {cases[0].slide_id} is wanted"
        raise InputError(folder, cause, "make slide_id the bag's file name without its extension")

    spaces: list[tuple[Example, FeatureSpace]] = []
    for done, case in enumerate(cases, start=1):
        try:
            if case.slide_id not in bags:
                cause = f"has no bag for slide {case.slide_id}"
                raise InputError(folder, cause, "extract that slide, or remove its row")
            path = only_bag(case.slide_id, bags[case.slide_id])
            spaces.append((Example(case, path), FeatureSpace.of(read_bag(path))))
        except InputError as error:
            failures.add(error)
        progress("bags checked", done, len(cases))
    if not spaces:
        raise InputError(folder, "holds no usable bag of a labelled slide", "mend the bags above")

    common = _commonest([space for _, space in spaces], folder)
    examples = []
    for example, space in spaces:
        try:
            common.check(space, example.path, "the other bags have")
            examples.append(example)
        except InputError as error:
            failures.add(error)
    return examples, common


def _commonest(spaces: Sequence[FeatureSpace], folder: Path) -> FeatureSpace:
    [(width, _)] = Counter(space.width for space in spaces).most_common(1)
    origins = Counter(space.extraction for space in spaces if space.width == width)
    unrecorded = origins.pop(None, 0)
    if not origins:
        return FeatureSpace(width, None)
    [(extraction, _)] = origins.most_common(1)
    if unrecorded:
        message = "%s: %d bags do not say how they were made; they are taken to be from %s too."
        log.warning(message, folder, unrecorded, extraction)
    return FeatureSpace(width, extraction)
