"""A report as one line of corrected words, in which phrases and patterns can be searched for.

In `SearchText.text` the words are in lower case, with a space on each side of every word and mark.
Each sentence ends in " . ", and the options that a form leaves unticked are gone. Positions here
are offsets into that text, and `SearchText.span` turns them into offsets into the report.
"""

import itertools
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from histonote.reports.lexicon import PIECE, STOP, TICKED, UNTICKED, Speller, phrases
from histonote.reports.tokenize import BREAKS, Words
from histonote.scheme import spell_out

_ANSWERS = frozenset(
    ("yes", "no", "present", "absent", "involved", "identified", "positive", "negative")
)
REACH = 300
"""How many characters of a sentence are looked at on each side, which keeps the time linear."""


class Hit(NamedTuple):
    """Where a phrase of a `PhraseIndex` was found."""

    start: int
    end: int
    tag: str
    """What the index lists the phrase under."""


class SearchText:
    def __init__(self, words: Words) -> None:
        shown = list(words.words)
        breaks = words.find(BREAKS, 0, len(shown))
        for index in breaks:
            shown[index] = STOP if _ends_sentence(words, index) else ""
        if UNTICKED in shown or TICKED in shown:
            _keep_ticked(shown, breaks)
        self._source = words
        self._indices = [index for index, word in enumerate(shown) if word]
        self.words = list(filter(None, shown))
        self.text = f" {' '.join(self.words)} . "
        self.offsets = list(itertools.accumulate([len(each) + 1 for each in self.words], initial=1))

    def position(self, index: int) -> int:
        """Where the word with this index in `Words` is."""
        return self.offsets[bisect_left(self._indices, index)]

    def position_of_offset(self, offset: int) -> int:
        """Where the word at this offset into the report is."""
        return self.position(self._source.index_at(offset))

    def span(self, start: int, end: int) -> tuple[int, int]:
        """The offsets into the report of the words between two positions."""
        first, last = (self._indices[self._word_at(at)] for at in (start, end - 1))
        starts, ends = self._source.starts, self._source.ends
        return min(starts[first], starts[last]), max(ends[first], ends[last])

    def written(self, position: int) -> str:
        """The word at a position, as the report has it."""
        return self._source.written[self._indices[self._word_at(position)]]

    def before(self, position: int) -> str:
        """The part of the sentence before a word. It starts and ends with a space."""
        window = self.text[max(0, position - REACH) : position]
        return " " + window.rpartition(" . ")[2].lstrip()

    def after(self, position: int, sentences: int = 1) -> str:
        """What follows the end of a word. It starts and ends with a space."""
        window = self.text[position : position + REACH]
        return " . ".join(window.split(" . ", sentences)[:sentences]).rstrip() + " "

    def _word_at(self, position: int) -> int:
        return max(0, min(bisect_right(self.offsets, position), len(self.words)) - 1)


def _ends_sentence(words: Words, index: int) -> bool:
    in_variant = words.written[index] == "." and words.written[index - 1] in ("p", "c")  # p.G12C
    return not in_variant and words.ends_sentence(index)


def _keep_ticked(shown: list[str], breaks: Sequence[int]) -> None:
    """Make "Invasion [ ] present [x] absent" read as "invasion : absent", on one line or more."""
    edges = [-1, *breaks, len(shown)]
    for left, right in itertools.pairwise(edges):
        boxes = [at for at in range(left + 1, right) if shown[at] in (TICKED, UNTICKED)]
        if not boxes:
            continue
        if boxes[0] == left + 1 and left >= 0:
            shown[left] = ""  # an option belongs to the question above it
        if boxes[0] == left + 1 or boxes[-1] < right - 1:  # the boxes come before their options
            options = [(at, at, end) for at, end in itertools.pairwise([*boxes, right])]
        else:
            colons = [at for at in range(left + 1, boxes[0]) if shown[at] in (":", "?")]
            answered = shown[boxes[0] - 1] in _ANSWERS
            first = colons[-1] if colons else max(left, boxes[0] - 2) if answered else left
            options = [(at, last + 1, at + 1) for last, at in itertools.pairwise([first, *boxes])]
        for box, start, stop in options:
            if shown[box] == UNTICKED:
                shown[start:stop] = [""] * (stop - start)
            elif box == start:
                shown[box] = ":"
            else:
                shown[box] = "" if shown[box - 1] in _ANSWERS else "yes"


class PhraseIndex:
    """Groups of tagged phrases. Within a group, the longest phrase wins where several overlap."""

    def __init__(self, speller: Speller) -> None:
        self._speller = speller
        self._by_first_word: dict[str, dict[str, list[tuple[list[str], str]]]] = {}

    def add(self, group: str, tag: str, terms: Iterable[str]) -> None:
        """Phrases with an empty tag are never found; they only hide the shorter ones in them."""
        for phrase in itertools.chain.from_iterable(map(spell_out, terms)):
            words = [self._speller[each] for each in PIECE.findall(phrase)]
            listed = self._by_first_word.setdefault(words[0], {}).setdefault(group, [])
            listed.append((words, tag))
            listed.sort(key=lambda each: -len(each[0]))

    def find(self, text: SearchText) -> defaultdict[str, list[Hit]]:
        """The hits of each group, in order."""
        hits: defaultdict[str, list[Hit]] = defaultdict(list)
        done: dict[str, int] = {}
        words, offsets, known = text.words, text.offsets, self._by_first_word
        for index in [at for at, word in enumerate(words) if word in known]:
            for group, listed in known[words[index]].items():
                if index < done.get(group, 0):
                    continue
                for phrase, tag in listed:
                    if words[index : (stop := index + len(phrase))] == phrase:
                        done[group] = stop
                        if tag:
                            hits[group].append(Hit(offsets[index], offsets[stop] - 1, tag))
                        break
        return hits


def any_of(terms: Iterable[str]) -> str:
    """A regular expression for any of the terms in a `SearchText`, with the space after it."""
    return f"(?:{_branches(sorted({' '.join(each) + ' ' for each in phrases(terms)}))})"


def _branches(texts: Sequence[str]) -> str:
    """Sorted texts as a tree of alternatives, which is many times faster than a flat list."""
    branches = []
    for first, group in itertools.groupby(filter(None, texts), key=lambda each: each[0]):
        rest = [each[1:] for each in group]
        tail = re.escape(rest[0]) if len(rest) == 1 else f"(?:{_branches(rest)})"
        branches.append(re.escape(first) + tail)
    return "|".join([*branches, *[""] * ("" in texts)])


def hits_within(hits: Sequence[Hit], start: int, end: int) -> Iterator[Hit]:
    """The hits that start between two positions."""
    for at in range(bisect_left(hits, (start,)), bisect_left(hits, (end,))):
        yield hits[at]
