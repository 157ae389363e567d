"""Matching a cohort's slides to bag files, and keeping bags of different kinds apart."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.bag import BAG_SUFFIXES, Origin, bag_id, differences, find_bags, read_bag
from histonote.cohort import Case
from histonote.errors import Failures, InputError
from histonote.files import check_file
from histonote.progress import Progress

log = logging.getLogger(__name__)


def check_origin(found: Origin, wanted: Origin, path: Path, owner: str) -> None:
    """Raise if the bag at `path` is known to differ from `owner`, such as "the model's"."""
    if named := differences(found, wanted):
        cause = f"its features are unlike {owner}: {'; '.join(named)}"
        raise InputError(path, cause, "extract it again with the same encoder and scale")


@dataclass(frozen=True)
class Example:
    """A labelled slide whose bag is sound. The features stay on disk until they are needed."""

    case: Case
    path: Path


def bags_by_id(paths: Iterable[Path]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[bag_id(path)].append(path)
    return dict(groups)


def only_bag(slide_id: str, paths: Sequence[Path]) -> Path:
    if len(paths) > 1:
        cause = f"slide {slide_id} has a second bag, {paths[1]}"
        raise InputError(paths[0], cause, "rename or remove one of them")
    return paths[0]


def find_examples(
    cases: Sequence[Case], folder: Path, failures: Failures, progress: Progress
) -> tuple[list[Example], Origin]:
    """Read each case's bag once, and keep those of the commonest origin."""
    files = find_bags(folder)
    if files == [folder]:
        check_file(folder, "bags", BAG_SUFFIXES)
    bags = bags_by_id(files)
    if not any(case.slide_id in bags for case in cases):
        cause = f"no bag matches a slide id: {files[0].name} is here, {cases[0].slide_id} is wanted"
        raise InputError(folder, cause, "make slide_id the bag's file name without its extension")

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

    common = _commonest([origin for _, origin in origins], folder)
    examples = []
    for example, origin in origins:
        try:
            check_origin(origin, common, example.path, "the other bags'")
            examples.append(example)
        except InputError as error:
            failures.add(error)
    return examples, common


def _commonest(origins: Sequence[Origin], folder: Path) -> Origin:
    [(width, _)] = Counter(origin.width for origin in origins).most_common(1)
    counts = Counter(origin for origin in origins if origin.width == width)
    unrecorded = counts.pop(Origin(width=width), 0)
    if not counts:
        return Origin(width=width)
    # Origins that are not equal can still agree, as with two precisions of one encoder.
    common = max(
        counts,
        key=lambda one: (sum(n for o, n in counts.items() if not differences(o, one)), counts[one]),
    )
    if unrecorded:
        message = "%s: %d bags do not say how they were made; they are taken to be from %s too."
        log.warning(message, folder, unrecorded, common.maker)
    return common
