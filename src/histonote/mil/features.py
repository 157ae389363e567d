"""Matching a cohort's slides to bag files, and keeping bags of different kinds apart."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.bag import Origin, check_one_set, commonest, differences, only_bag, read_bag
from histonote.cohort import Case
from histonote.errors import Failures, InputError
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


def find_examples(
    cases: Sequence[Case],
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
