"""How often each candidate occurs, at which level, and under which title."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from histonote.text import rules
from histonote.text.headings import SUBTITLE, TITLE, SectionedNote
from histonote.text.vocabulary import Key, Vocabulary, key_of

MAX_DISTINCT = 200_000
"""Past so many different sightings, the rarest are forgotten, so that memory stays bounded."""


@dataclass(frozen=True)
class TitleCount:
    """A candidate, with all its spellings that differ in case, punctuation or plural endings."""

    heading: str
    """The commonest spelling."""
    count: int
    as_title: int
    as_subtitle: int
    """The rest of `count` matched a pattern, but was not taken for a heading."""
    category: str | None
    subtitles: tuple[tuple[str, int], ...]
    """Those found under it, commonest first, with their counts."""


class Sighting(NamedTuple):
    words: str
    level: int | None
    """None where it was not taken for a heading."""
    title: str | None = None
    """What a subtitle stands under."""


def sightings(vocabulary: Vocabulary, note: SectionedNote) -> list[Sighting]:
    found, title, taken = [], None, bytearray(len(note.text))
    for heading in note.headings:
        words = " ".join(heading.text.split())
        title = words if heading.level == TITLE else title
        found.append(Sighting(words, heading.level, title if heading.level == SUBTITLE else None))
        taken[heading.start : heading.end] = b"\1" * len(heading.text)
    for start, end in rules.find_doubtful(note.text, vocabulary):
        if taken.find(1, start, end) < 0:
            found.append(Sighting(" ".join(note.text[start:end].split()), None))
    return found


class Census:
    def __init__(self) -> None:
        self._seen: Counter[Sighting] = Counter()
        self.notes = 0
        self.forgot_rare = False

    def add_note(self, found: Iterable[Sighting]) -> None:
        self.notes += 1
        self._seen.update(found)
        if len(self._seen) > MAX_DISTINCT:
            self._seen = Counter(dict(self._seen.most_common(MAX_DISTINCT // 2)))
            self.forgot_rare = True

    def candidates(self, vocabulary: Vocabulary) -> list[TitleCount]:
        """Commonest first."""
        spellings: defaultdict[Key, Counter[str]] = defaultdict(Counter)
        levels: Counter[tuple[Key, int | None]] = Counter()
        below: defaultdict[Key, Counter[Key]] = defaultdict(Counter)
        for (words, level, title), count in self._seen.items():
            spellings[key := key_of(words)][words] += count
            levels[key, level] += count
            if title is not None:
                below[key_of(title)][key] += count
        names = {key: counts.most_common(1)[0][0] for key, counts in spellings.items()}
        subtitles = {
            key: tuple((names[part], count) for part, count in parts.most_common())
            for key, parts in below.items()
        }
        counts = (
            TitleCount(
                name,
                count=spellings[key].total(),
                as_title=levels[key, TITLE],
                as_subtitle=levels[key, SUBTITLE],
                category=vocabulary.look_up_misread(name).category,
                subtitles=subtitles.get(key, ()),
            )
            for key, name in names.items()
        )
        return sorted(counts, key=lambda each: (-each.count, each.heading))


def commonest_titles(candidates: Iterable[TitleCount], limit: int) -> list[TitleCount]:
    """The roots of the tree: the titles with the most subtitles."""
    roots = [each for each in candidates if each.subtitles]
    return sorted(roots, key=lambda each: -sum(count for _, count in each.subtitles))[:limit]
