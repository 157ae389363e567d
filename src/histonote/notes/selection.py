"""`keep` and `drop`: choose a note's sections by their categories, or whole notes by their kind."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from histonote.errors import check_choice
from histonote.notes.categories import BY_PROBLEM, NoteKind, belongs_to_title
from histonote.notes.headings import TITLE, UNCATEGORISED, SectionedNote, cut, headings_of, tree

_MEDICATIONS = "medications"
_LINE, _FORMER_LINE = re.compile(r"[^\r\n]+[\r\n]*"), re.compile(r".+?(?:  +|$)")
_PRESCRIPTION = re.compile(
    r"(?i)\W{0,12}(?:\d{1,2}[.)]\W{0,8})?"
    r"(?!(?:continue|cont|start|stop|hold|give|given|increase|decrease|s?he|the|will|we|i|on|pt)\b)"
    r"[a-z][\w/(),-]{2,40}:?(?:\s{1,20}[a-z(][\w/(),.%-]{0,30}){0,4}\s{1,20}"
    r"\d[\d.,/-]{0,12} ?(?:mg|mcg|micrograms?|g|units?|meq|iu|puffs?|tab|cap)\b(?!/[dm]?l\b)"
)
_DIRECTIONS = re.compile(r"(?i)\W{0,40}(?:sig|rx|disp|refills?|take|dose|route|medication)\b")
_LEAD_IN = re.compile(r"(?i)\b(?:medications?|medicines|meds|drugs|prescriptions)\b[^.]{0,40}$")
_MIN_PRESCRIPTIONS = 3
_FLAT_CHARS = 4000  # so many without a line break, and double spaces are taken for line breaks


class _Stretch(NamedTuple):
    start: int
    end: int
    categories: frozenset[str]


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

    def is_dropped(stretch: _Stretch) -> bool:
        names = stretch.categories | {note.kind}
        return not names.isdisjoint(drop) or (bool(keep) and names.isdisjoint(keep))

    stretches = _stretches(note)
    if _MEDICATIONS in (*keep, *drop):
        stretches = (part for each in stretches for part in _split_drug_lists(note.text, each))
    runs = (list(run) for gone, run in itertools.groupby(stretches, is_dropped) if gone)
    dropped = tuple(tree(note.text, note.headings, ((run[0].start, run[-1].end) for run in runs)))
    gone = set(headings_of(dropped))
    kept = tuple(each for each in note.headings if each not in gone)
    return replace(note, headings=kept, dropped=dropped)


def _stretches(note: SectionedNote) -> Iterator[_Stretch]:
    """The text from each heading to the next, with the categories that select it."""
    title = None
    for section in cut(note.text, note.headings, 0, len(note.text)):
        own = section.heading.category if section.heading else None
        if section.heading and section.heading.level == TITLE:
            title = own
        inherited = [title] if title and belongs_to_title(own, title) else []
        yield _Stretch(section.start, section.end, frozenset([own or UNCATEGORISED, *inherited]))


def _split_drug_lists(text: str, stretch: _Stretch) -> Iterator[_Stretch]:
    """Give a list of prescriptions its category even where no heading says so."""
    done, end, categories = stretch
    if categories.isdisjoint([_MEDICATIONS, "allergies"]):
        own = frozenset(
            [_MEDICATIONS, *(c for c in categories if belongs_to_title(_MEDICATIONS, c))]
        )
        for start, stop in _drug_lists(text, stretch):
            yield from [_Stretch(done, start, categories)] * (done < start)
            yield _Stretch(start, done := stop, own)
    yield from [_Stretch(done, end, categories)] * (done < end)


def _drug_lists(text: str, stretch: _Stretch) -> Iterator[tuple[int, int]]:
    def is_listed(line: re.Match[str]) -> bool:
        return len(line[0]) < 200 and bool(
            _PRESCRIPTION.match(line[0]) or _DIRECTIONS.match(line[0])
        )

    has_lines = "\n" in text[:_FLAT_CHARS].strip() or "\r" in text[:_FLAT_CHARS]
    # The first line holds the heading, and stays with it.
    lines = list((_LINE if has_lines else _FORMER_LINE).finditer(text, *stretch[:2]))
    above = "".join(line[0] for line in lines[:1])
    for listed, group in itertools.groupby(lines[1:], is_listed):
        run = list(group)
        count = sum(bool(_PRESCRIPTION.match(line[0])) for line in run) if listed else 0
        announced = count and _LEAD_IN.search(above[-120:].rstrip())
        if announced or (count >= _MIN_PRESCRIPTIONS and stretch.categories.isdisjoint(BY_PROBLEM)):
            # An unknown heading with nothing but a list below it is the list's own.
            whole = len(run) == len(lines) - 1 and stretch.categories == {UNCATEGORISED}
            yield stretch.start if whole and len(above) < 60 else run[0].start(), run[-1].end()
        above = run[-1][0]
