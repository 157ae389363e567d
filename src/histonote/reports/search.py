"""A report as one line of corrected words, in which phrases and patterns can be searched for.

In `SearchText.text` the words are in lower case, with a space on each side of every word and mark.
Each sentence ends in " . ", and the options that a form leaves unticked are gone. Positions here
are offsets into that text, and `SearchText.span` turns them into offsets into the report.
"""

import itertools
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from histonote.reports.kinds import Kind, Rule
from histonote.reports.lexicon import PIECE, STOP, TICKED, UNTICKED, Speller, phrases
from histonote.reports.tokenize import Words
from histonote.scheme import spell_out

_ANSWERS = frozenset(
    ("yes", "no", "present", "absent", "involved", "identified", "positive", "negative")
)
_CUE, _CUE_REACH = frozenset((Kind.CUE,)), 8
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
        for index in words.breaks:
            is_variant = (
                words.written[index - 1] in ("p", "c") and words.written[index] == "."
            )  # p.G12C
            shown[index] = STOP if index in words.sentence_ends and not is_variant else ""
        if UNTICKED in shown or TICKED in shown:
            _keep_ticked(shown, words.breaks)
        self._source = words
        self._indices = list(itertools.compress(itertools.count(), shown))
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

    def around(self, position: int) -> str:
        """The sentence that a word is in. It starts and ends with a space."""
        return self.before(position) + self.after(position - 1)[1:]

    def between(self, start: int, stop: int) -> str:
        """The words between two indices in `Words`. It starts and ends with a space."""
        return self.text[self.position(start) - 1 : self.position(stop)]

    def follows_cue(self, position: int, rules: Collection[Rule]) -> bool:
        """Whether a cue with one of the rules is among the last few words of the same clause."""
        words, index = self._source, self._indices[self._word_at(position)]
        start = words.sentence(index, max(0, index - _CUE_REACH), index + 1).start
        if not words.find(words.lexicon.first_words(_CUE), start, index):
            return False
        for token in reversed(words.tokens(range(start, index))):
            if token.before in rules:
                return True
            if token.word in (":", ";", ")", "now", "residual", "to") and not token.before:
                break
        return False

    def _word_at(self, position: int) -> int:
        return max(0, min(bisect_right(self.offsets, position), len(self.words)) - 1)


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


@dataclass(slots=True)
class _Node:
    tag: str | None = None
    """None where no phrase ends here."""
    longer: dict[str, "_Node"] = field(default_factory=dict)


class PhraseIndex:
    """Groups of tagged phrases. Within a group, the longest phrase wins where several overlap."""

    def __init__(self, speller: Speller) -> None:
        self._speller = speller
        self._roots: dict[str, dict[str, _Node]] = {}
        """For each first word, each group's tree of the words that can follow it."""

    def add(self, group: str, tag: str, terms: Iterable[str]) -> None:
        """Phrases with an empty tag are never found; they only hide the shorter ones in them."""
        for phrase in itertools.chain.from_iterable(map(spell_out, terms)):
            first, *rest = map(self._speller.__getitem__, PIECE.findall(phrase))
            node = self._roots.setdefault(first, {}).setdefault(group, _Node())
            for word in rest:
                node = node.longer.get(word) or node.longer.setdefault(word, _Node())
            node.tag = tag if node.tag is None else node.tag

    def find(self, text: SearchText) -> defaultdict[str, list[Hit]]:
        """The hits of each group, in order."""
        hits: defaultdict[str, list[Hit]] = defaultdict(list)
        done: defaultdict[str, int] = defaultdict(int)
        words, offsets = [*text.words, ""], text.offsets
        for index in itertools.compress(itertools.count(), map(self._roots.__contains__, words)):
            for group, root in self._roots[words[index]].items():
                node, tag, stop, at = root, root.tag, index + 1, index + 1
                while words[at] in node.longer:
                    node, at = node.longer[words[at]], at + 1
                    if node.tag is not None:
                        tag, stop = node.tag, at
                if tag is not None and index >= done[group]:
                    done[group] = stop
                    if tag:
                        hits[group].append(Hit(offsets[index], offsets[stop] - 1, tag))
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
