"""The slides of a run: their files, their bags, and how their extraction ended."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from histonote.cohort import SlideRecord
from histonote.errors import Failures, InputError
from histonote.io.bags import bags_by_id, check_one_set, find_bags, only_bag
from histonote.io.storage import BAG_SUFFIXES, SLIDE_SUFFIXES, check_file, each_once
from histonote.io.tables import id_key
from histonote.pipeline.ownership import search, stored_name
from histonote.review.run_folder import RunFolder
from histonote.slides.discovery import find_slides, slide_id
from histonote.slides.identity import is_stale
from histonote.slides.recheck import misreading
from histonote.slides.status import SlideResult, SlideStatus
from histonote.slides.watchdog import Child

log = logging.getLogger(__name__)

COLUMNS = ("slide_id", "slide", "bag", "status", "message")

Inventory = dict[str, SlideRecord]
"""By slide id."""


def find_slide_files(folder: RunFolder, inputs: Sequence[Path]) -> list[Path]:
    return _search_or_explain(folder, inputs, find_slides, "slides", SLIDE_SUFFIXES)


def _search_or_explain(
    folder: RunFolder,
    inputs: Sequence[Path],
    find: Callable[[Path], list[Path]],
    kind: str,
    suffixes: Sequence[str],
) -> list[Path]:
    """Unlike one bad file, a missing or empty folder stops the run."""
    found = []
    for place in inputs:
        files = search(folder, [place], find)
        if files in ([], [place]) and not place.is_file():
            check_file(place, kind, suffixes)
        found += files
    return each_once(found)


def take_inventory(
    folder: RunFolder, slides: Sequence[Path], features: Path | None, failures: Failures
) -> Inventory:
    """With `features`, the bags decide which slides there are, and `slides` are only to look at."""
    files: dict[str, Path] = {}
    for path in slides:
        if (first := files.setdefault(id_key(slide_id(path)), path)) != path:
            log.warning("%s: has the same slide id as %s, which is the one used.", path, first)
    if features is None:
        return {name: SlideRecord(name, slide=files[name]) for name in sorted(files)}
    bags = bags_by_id(_search_or_explain(folder, [features], find_bags, "bags", BAG_SUFFIXES))
    check_one_set(bags)
    inventory = {}
    with contextlib.closing(Child()) as child:
        for name, paths in sorted(bags.items()):
            record = SlideRecord(name, slide=files.get(name))
            try:
                bag = only_bag(name, paths)
                if record.slide:
                    _refuse_misread(bag, record.slide, child)
                inventory[name] = dataclasses.replace(record, bag=bag, status=SlideStatus.OK)
            except InputError as error:
                failures.add(error)
                inventory[name] = dataclasses.replace(
                    record, status=SlideStatus.ERROR, message=str(error)
                )
    return inventory


def _refuse_misread(bag: Path, slide: Path, child: Child) -> None:
    """A slide that is only to look at may be a converted copy, which says nothing of the bag."""
    try:
        if fault := misreading(bag, slide, child):
            remedy = "extract its slide again with `histonote extract --overwrite`"
            raise InputError(bag, f"was made {fault}", remedy)
    except InputError:
        if slide.is_file() and not is_stale(bag, slide):
            raise


def with_results(inventory: Inventory, results: Iterable[SlideResult]) -> Inventory:
    """Of two slides with one id, the one that gave the bag counts."""
    by_id = {id_key(each.slide_id): each for each in sorted(results, key=lambda r: bool(r.bag))}
    return inventory | {
        name: dataclasses.replace(
            inventory[name], bag=each.bag, status=each.status, message=each.message
        )
        for name, each in by_id.items()
    }


def with_failures(inventory: Inventory, failures: Iterable[InputError]) -> Inventory:
    """Mark the slides whose bags the model could not use."""
    # By name, as a failure that an earlier run recorded may spell the path otherwise.
    causes = {Path(failure.source).name: failure for failure in failures}
    return inventory | {
        name: dataclasses.replace(item, bag=None, status=SlideStatus.ERROR, message=str(cause))
        for name, item in inventory.items()
        if item.bag and (cause := causes.get(item.bag.name, causes.get(name)))
    }


def inventory_rows(folder: RunFolder, inventory: Inventory) -> list[list[str]]:
    return [
        [
            name,
            stored_name(folder, item.slide),
            stored_name(folder, item.bag),
            item.status,
            item.message,
        ]
        for name, item in inventory.items()
    ]
