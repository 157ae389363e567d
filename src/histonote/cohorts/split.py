"""Choosing the test patients. No patient is ever on two sides."""

import dataclasses
import random
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from histonote.cohort import SlideRecord
from histonote.errors import InputError, check_choice
from histonote.scheme import Label, Scheme

_MAX_CLASSES = 6
_ORDERS = 300  # of whole sites, of which the best balanced is kept


def split(
    slides: Sequence[SlideRecord],
    scheme: Scheme,
    share: float = 0,
    hold_out: Collection[str] = (),
    group_by: str | None = None,
    seed: int = 0,
    values: Sequence[str] = (),
) -> list[SlideRecord]:
    """Mark as test the patients of the sites or sources in `hold_out`, and a `share` of the rest.

    Args:
        group_by: "site" or "source", to make up the share from whole ones.
        values: Other columns. Those with only a few values are balanced too, in this order.
    """
    tested = _held_out(slides, hold_out)
    used = [slide for slide in slides if slide.split != "unused"]
    rest = [slide for slide in used if slide.patient not in tested]
    if share and rest:
        chance = random.Random(seed)
        tested |= (
            _groups(rest, group_by, share, chance)
            if group_by
            else _patients(rest, scheme, values, share, chance)
        )
    if all(slide.patient in tested for slide in used):
        raise InputError("split", "leaves no patient to train on", "hold out less")
    return [
        slide
        if slide.split == "unused"
        else dataclasses.replace(slide, split="test" if slide.patient in tested else "train")
        for slide in slides
    ]


def _held_out(slides: Sequence[SlideRecord], names: Collection[str]) -> set[str]:
    places = {
        place.casefold(): place for slide in slides for place in (slide.site, slide.source) if place
    }
    if names and not places:
        remedy = "give a table with a site or source column"
        raise InputError("hold_out", "no slide has a site or a source", remedy)
    for name in names:
        if name.casefold() not in places:
            check_choice("hold_out", name, sorted(places.values()))
    wanted = {name.casefold() for name in names}
    return {
        slide.patient
        for slide in slides
        if wanted & {slide.site.casefold(), slide.source.casefold()}
    }


def _patients(
    slides: Sequence[SlideRecord],
    scheme: Scheme,
    values: Sequence[str],
    share: float,
    chance: random.Random,
) -> set[str]:
    """Evenly spaced picks from a list sorted by stratum give every stratum its share."""
    of_patient = defaultdict(list)
    for slide in slides:
        of_patient[slide.patient].append(slide)

    classes = [
        name for name in values if len({slide.cells.get(name) for slide in slides}) <= _MAX_CLASSES
    ]

    def stratum(patient: str) -> tuple[list[str], ...]:
        cells = {pair for slide in of_patient[patient] for pair in slide.labels.items()}
        present = sorted({name for name, label in cells if label >= Label.PRESENT})
        return (
            [name for name in present if scheme.labels[name].parent is None],
            [name for name in present if (name, Label.PREDOMINANT) in cells],
            present,
            [of_patient[patient][0].cells.get(name, "") for name in classes],
            sorted({slide.site or slide.source for slide in of_patient[patient]}),
        )

    order = sorted(of_patient)
    chance.shuffle(order)
    order.sort(key=stratum)
    count, offset = min(len(order), max(1, round(share * len(order)))), chance.random()
    return {order[int((pick + offset) * len(order) / count)] for pick in range(count)}


def _groups(
    slides: Sequence[SlideRecord], column: str, share: float, chance: random.Random
) -> set[str]:
    """Whole groups that hold about the share of all patients, and of each label's."""
    members = defaultdict(set)
    positives = defaultdict(set)
    for slide in slides:
        if group := slide.cells.get(column, "").casefold():
            members[group].add(slide.patient)
        for name in ("", *(name for name, label in slide.labels.items() if label >= Label.PRESENT)):
            positives[name].add(slide.patient)
    if len(members) < 2:
        remedy = f"give a table with a {column} column, or split without grouping"
        raise InputError("group_by", f"the slides have fewer than two {column}s", remedy)

    groups, names = sorted(members), sorted(positives)  # the first name, "", stands for everyone
    counts = np.array([[len(members[each] & positives[name]) for name in names] for each in groups])
    totals = np.array([len(positives[name]) for name in names])

    def best_start(order: list[int]) -> tuple[float, list[int]]:
        misses = counts[order[:-1]].cumsum(axis=0) / totals - share
        costs = misses**2 @ np.sqrt(totals)  # a rare label cannot be divided as finely
        return float(costs.min()), order[: costs.argmin() + 1]

    orders = (chance.sample(range(len(groups)), len(groups)) for _ in range(_ORDERS))
    return {
        patient for each in min(map(best_start, orders))[1] for patient in members[groups[each]]
    }
