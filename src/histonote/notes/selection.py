"""`keep` and `drop`: choose a note's sections by their categories, or whole notes by their kind."""

import bisect
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from histonote.errors import check_choice
from histonote.notes.categories import belongs_to_title
from histonote.notes.drug_lists import MEDICATIONS, Stretch, find_drug_lists
from histonote.notes.headings import TITLE, UNCATEGORISED, SectionedNote, cut, headings_of, tree
from histonote.notes.kinds import NoteKind


def check_categories(setting: str, given: str | Iterable[str], known: Iterable[str]) -> set[str]:
    """Return the categories and kinds, which may be typed as "Family history" or "labs,diet"."""
    spellings = {_plain(name): name for name in (*known, *map(str, NoteKind))}
    text = given if isinstance(given, str) else ",".join(given)
    names = [_plain(name) for name in text.split(",")] if text else []
    for name in names:
        check_choice(setting, name, spellings)
    return {spellings[name] for name in names}


def _plain(category: str) -> str:
    return "_".join(category.lower().replace("-", " ").split())


def select(note: SectionedNote, keep: Collection[str], drop: Collection[str]) -> SectionedNote:
    """Return the note with only the sections in `keep` (all, if empty), less those in `drop`."""

    def is_dropped(stretch: Stretch) -> bool:
        names = stretch.categories | {note.kind}
        return not names.isdisjoint(drop) or (bool(keep) and names.isdisjoint(keep))

    stretches = _stretches(note)
    if MEDICATIONS in (*keep, *drop):
        stretches = _split_at_drug_lists(note.text, list(stretches))
    runs = (list(run) for gone, run in itertools.groupby(stretches, is_dropped) if gone)
    dropped = tuple(tree(note.text, note.headings, ((run[0].start, run[-1].end) for run in runs)))
    gone = set(headings_of(dropped))
    kept = tuple(each for each in note.headings if each not in gone)
    return replace(note, headings=kept, dropped=dropped)


def _stretches(note: SectionedNote) -> Iterator[Stretch]:
    """The text from each heading to the next, with the categories that select it."""
    title = None
    for section in cut(note.text, note.headings, 0, len(note.text)):
        own = section.heading.category if section.heading else None
        if section.heading and section.heading.level == TITLE:
            title = own
        inherited = [title] if title and belongs_to_title(own, title) else []
        categories = frozenset([own or UNCATEGORISED, *inherited])
        yield Stretch(section.start, section.end, categories, section.heading, title)


def _split_at_drug_lists(text: str, stretches: Sequence[Stretch]) -> Iterator[Stretch]:
    """Give the category `medications` to the lists of drugs, and to nothing else."""
    edges: list[int] = []  # a list lies between each two
    for start, end in sorted(find_drug_lists(text, stretches)):
        if edges and start <= edges[-1]:
            edges[-1] = max(edges[-1], end)
        else:
            edges += [start, end]
    for stretch in stretches:
        others = stretch.categories - {MEDICATIONS}
        listed = frozenset([MEDICATIONS, *(c for c in others if belongs_to_title(MEDICATIONS, c))])
        if MEDICATIONS in stretch.categories:
            listed = stretch.categories
        title = stretch.title if stretch.title != MEDICATIONS else None
        unlisted = others or frozenset([title or UNCATEGORISED])
        first, after = bisect.bisect(edges, stretch.start), bisect.bisect_left(edges, stretch.end)
        cuts = itertools.pairwise([stretch.start, *edges[first:after], stretch.end])
        for number, (start, end) in enumerate(cuts, first):
            yield stretch._replace(
                start=start, end=end, categories=listed if number % 2 else unlisted
            )
