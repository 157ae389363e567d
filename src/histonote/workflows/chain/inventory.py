"""Each slide's files and fate: the rows of `slides.csv`."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.bag import BAG_SUFFIXES, find_bags
from histonote.errors import Failures, InputError
from histonote.files import check_file
from histonote.mil.features import bags_by_id, only_bag
from histonote.slides.discovery import SLIDE_SUFFIXES, find_slides, slide_id
from histonote.slides.status import SlideResult, Status
from histonote.tables import id_key
from histonote.workflows.chain.folder import Folder

COLUMNS = ("slide_id", "slide", "bag", "status", "message")


@dataclass(frozen=True)
class Item:
    slide: Path | None
    bag: Path | None = None
    status: Status | None = None
    """None until the slide has been extracted."""
    message: str = ""


Inventory = dict[str, Item]
"""By slide id."""


def find_slide_files(folder: Folder, inputs: Sequence[Path]) -> list[Path]:
    for path in inputs:
        if not path.is_file() and folder.search([path], find_slides) in ([], [path]):
            check_file(path, "slides", SLIDE_SUFFIXES)
    return folder.search(inputs, find_slides)


def take_inventory(
    folder: Folder, slides: Sequence[Path], features: Path | None, failures: Failures
) -> Inventory:
    """With `features`, the bags decide which slides there are, and `slides` are only to look at."""
    files = {id_key(slide_id(path)): path for path in reversed(slides)}
    if features is None:
        return {name: Item(files[name]) for name in sorted(files)}
    bags = folder.search([features], find_bags)
    if bags in ([], [features]):
        check_file(features, "bags", BAG_SUFFIXES)
    inventory = {}
    for name, paths in sorted(bags_by_id(bags).items()):
        try:
            inventory[name] = Item(files.get(name), only_bag(name, paths), Status.OK)
        except InputError as error:
            failures.add(error)
            inventory[name] = Item(files.get(name), None, Status.ERROR, str(error))
    return inventory


def with_results(inventory: Inventory, results: Iterable[SlideResult]) -> Inventory:
    """Of two slides with one id, the one that gave the bag counts."""
    by_id = {id_key(each.slide_id): each for each in sorted(results, key=lambda r: bool(r.bag))}
    return inventory | {
        name: Item(inventory[name].slide, each.bag, each.status, each.message)
        for name, each in by_id.items()
    }


def with_failures(inventory: Inventory, failures: Iterable[InputError]) -> Inventory:
    """Mark the slides whose bags the model could not use."""
    causes: Mapping[str, InputError] = {failure.source: failure for failure in failures}
    return inventory | {
        name: dataclasses.replace(item, bag=None, status=Status.ERROR, message=str(cause))
        for name, item in inventory.items()
        if item.bag and (cause := causes.get(str(item.bag), causes.get(name)))
    }


def rows(folder: Folder, inventory: Inventory) -> list[list[str]]:
    return [
        [name, *map(folder.name_of, (item.slide, item.bag)), item.status or "", item.message]
        for name, item in inventory.items()
    ]
