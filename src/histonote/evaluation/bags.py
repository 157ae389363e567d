"""Findings on the bags of a cohort's slides."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from histonote.bag import Origin, bags_in, commonest, differences, read_bag
from histonote.cohort import Cohort
from histonote.errors import Failures, InputError
from histonote.evaluation.findings import AuditFinding, about, some
from histonote.progress import Progress

_COMPARED_TILES = 64  # no two different slides share so many features, and big bags stay on disk


def examine_bags(
    cohort: Cohort, folder: Path, failures: Failures, progress: Progress
) -> Iterator[AuditFinding]:
    """Bags that the table does not name are no concern."""
    files = bags_in(folder)
    cases = cohort.named_as(files).cases
    slides = list(dict.fromkeys(case.slide_id for case in cases if case.slide_id))
    present = [slide for slide in slides if slide in files]

    origins: dict[str, Origin] = {}
    by_content = defaultdict(list)
    for done, slide in enumerate(present, start=1):
        try:
            bag = read_bag(files[slide][0], _COMPARED_TILES)
            origins[slide] = bag.origin
            by_content[hashlib.sha256(bag.features.tobytes()).digest()].append(slide)
        except InputError as error:
            failures.add(error)
        progress("bags checked", done, len(present))

    missing = [slide for slide in slides if slide not in files]
    yield from about("missing_bags", missing, "Slides without a bag")
    unreadable = [slide for slide in present if slide not in origins]
    yield from about("unreadable_bags", unreadable, "Slides whose bag cannot be read")
    if origins:
        usual = commonest(origins.values())
        odd = [slide for slide, origin in origins.items() if differences(origin, usual)]
        yield from about("mismatched_bags", odd, "Slides whose width, encoder or scale differs")
    doubled = [slide for slide in present if len(files[slide]) > 1]
    yield from about("duplicate_bags", doubled, "Slides with several bags")
    if copies := [group for group in by_content.values() if len(group) > 1]:
        shown = some([" = ".join(group[:3]) for group in copies])
        items = tuple(slide for group in copies for slide in group)
        message = f"Slides with the same features as another: {len(items):,} ({shown})."
        yield AuditFinding("duplicate_bags", message, items)
