"""Splitting a report into words, sentences and tokens. Offsets refer to the unchanged text.

Most of a report says nothing about the labels, so sentences are tokenized only on demand.
"""

import difflib
import itertools
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from histonote.reports.kinds import Kind, Rule
from histonote.reports.layout import Span, crosswise_tables, denied_lists, without_layout
from histonote.reports.lexicon import ENGLISH, LINE, PIECE, STOP, Lexicon, Meaning
from histonote.scheme import Finding

SEPARATORS = frozenset(
    (
        Kind.COMMA,
        Kind.COLON,
        Kind.DASH,
        Kind.OPEN,
        Kind.CLOSE,
        Kind.CLAUSE_END,
        Kind.AND,
        Kind.OR,
        Kind.BOX,
    )
)


@dataclass(slots=True)
class Token:
    """A word, or a phrase that the lexicon knows."""

    word: str
    """The first word of the phrase."""
    start: int
    end: int
    kinds: frozenset[Kind]
    """Empty for a word that is in no list."""
    before: Rule | None
    """For a cue that precedes its mention ("no evidence of"), the rule that it gives."""
    after: Rule | None
    """For a cue that follows its mention ("not seen"), the rule that it gives."""
    finding: Finding | None

    @property
    def is_pattern(self) -> bool:
        return Kind.PATTERN in self.kinds

    @property
    def names_pattern(self) -> bool:
        """It is a pattern, or a tumour named for one, as bronchioloalveolar carcinoma is."""
        return self.is_pattern or (self.finding is not None and len(self.finding.present) > 1)

    @property
    def is_tumour(self) -> bool:
        return Kind.MALIGNANT in self.kinds


def kinds_in(tokens: Iterable[Token]) -> set[Kind]:
    return set().union(*[token.kinds for token in tokens])


def alike(first: Token, second: Token) -> bool:
    """Whether the two could be items of one list."""
    return (first.is_pattern and second.is_pattern) or (first.is_tumour and second.is_tumour)


_SPLITTERS = frozenset((STOP, LINE, "-", "!"))  # a scanner reads "l" as a bar or "!"
_SPACED = re.compile(r" [A-Za-z] [A-Za-z](?: [ -]{0,2}[A-Za-z]\b){2,}")
_MAX_SPACED = 25
_MIN_LIKENESS = 0.8


@dataclass(frozen=True)
class Repairs:
    """Corrects `words` in place. A word that is joined to the one before it becomes empty."""

    lexicon: Lexicon
    words: list[str]
    written: list[str]
    starts: list[int]
    ends: list[int]

    def apply(self, text: str) -> None:
        self._join_letters(text)
        is_repairable = map(self.lexicon.repairable.__contains__, self.words[:-1])
        for index in list(itertools.compress(itertools.count(), is_repairable)):
            if self.words[index] in self.lexicon.beginnings:
                self._join_broken_word(index)
            if index and self.words[index] == "-":
                self._drop_hyphen(index)
            elif index and self.words[index] in self.lexicon.second_words:
                self._correct_first_word(index)

    def _join(self, first: int, last: int, word: str) -> None:
        self.words[first : last + 1] = [word] + [""] * (last - first)
        self.ends[first] = self.ends[last]

    def _join_letters(self, text: str) -> None:
        """Reads "S O L I D" as the longest known words that its letters spell."""
        for match in _SPACED.finditer(text):
            index = max(0, bisect_left(self.starts, match.start()) - 1)
            stop = bisect_left(self.starts, match.end())
            while index < stop:
                index = self._join_letters_at(index, min(stop, index + _MAX_SPACED))

    def _join_letters_at(self, index: int, stop: int) -> int:
        for end in range(stop, index + 1, -1):
            word = "".join(self.written[index:end]).lower()
            is_word = word in self.lexicon.known and word not in self.lexicon.glued
            if is_word and len(word) == end - index:
                self._join(index, end - 1, word)
                return end
        return index + 1

    def _join_broken_word(self, index: int) -> None:
        words, lexicon = self.words, self.lexicon
        first, last = words[index], index + 1
        joined = first + self.written[last].lower()
        if words[last] in _SPLITTERS and last + 1 < len(words):
            last += 1
            joined = first + ("l" if self.written[last - 1] in "|!" else "") + words[last]
            if first not in lexicon.known and words[last] not in lexicon.known:
                joined = lexicon.speller[joined] if first else ""
        if joined in lexicon.joinable and first and (first, words[last]) not in lexicon.pairs:
            self._join(index, last, joined)

    def _drop_hyphen(self, index: int) -> None:
        """The dash in "non - small" is a hyphen, but not the one in "lung - carcinoma"."""
        first = next(filter(None, reversed(self.words[max(0, index - _MAX_SPACED) : index])), "")
        if (first, self.words[index + 1]) in self.lexicon.term_pairs:
            alone = self.lexicon.root.longer.get(first)
            if not alone or not alone.kinds or Kind.PREFIX in alone.kinds:
                self.words[index] = ""

    def _correct_first_word(self, index: int) -> None:
        """Allow a worse misspelling of "squamous" where "cell carcinoma" follows it."""
        if (word := self.words[index - 1]) in self.lexicon.known:
            return
        if options := self.lexicon.name_starts.get(tuple(self.words[index : index + 2])):
            like = difflib.get_close_matches(word, sorted(options), 1, _MIN_LIKENESS)
            self.words[index - 1] = like[0] if like else word


BREAKS = frozenset((STOP, LINE))
# Text with no punctuation is cut up, so that the work within a sentence has a bound.
_MAX_REACH = 100
_OPEN_ENDS = frozenset([*ENGLISH["wrapping"]["ends"], "("])
_OPEN_STARTS = frozenset([*ENGLISH["wrapping"]["starts"], ")"])
# How many words of a neighbouring column may stand between two lines of a tumour's name.
_MAX_INTERLEAVED = 30
_SKIPPED = BREAKS | {""}  # within a sentence
_ADVERBS = frozenset(ENGLISH["spelling"]["adverbs"])
_INTERRUPTIONS = _SKIPPED | _ADVERBS
_UNLISTED = Meaning()
_TUMOUR_ADJECTIVE = frozenset((Kind.QUALIFIER, Kind.MALIGNANT))


class Words:
    """`words[i]` is the corrected form of `written[i]`, or empty if it is to be skipped."""

    def __init__(self, text: str, lexicon: Lexicon) -> None:
        parts = PIECE.split(text := without_layout(text))
        offsets = list(itertools.accumulate(map(len, parts)))
        self.lexicon = lexicon
        self.written = parts[1::2]
        self.starts, self.ends = offsets[0:-1:2], offsets[1::2]
        self.words = list(map(lexicon.speller.__getitem__, self.written))
        self._has_capitals = not text.islower()
        Repairs(lexicon, self.words, self.written, self.starts, self.ends).apply(text)
        if "\n" in text:
            for colon, gaps in denied_lists(text):
                self._join_items(colon, gaps)
            for cells in reversed(list(crosswise_tables(text))):
                self._transpose(cells)
        self.breaks = self.find(BREAKS, 0, len(self.words))
        """The full stops and line breaks."""
        last = len(self.words) - 1
        self._ends = [at for at in self.breaks if not 0 < at < last or not self._runs_on(at)]
        self.sentence_ends = frozenset(self._ends)
        """Those of them that really end a sentence."""

    def _join_items(self, colon: Span, gaps: list[Span]) -> None:
        """Make the lines below "No evidence of:" read as one list, "no evidence of a or b"."""
        for number, gap in enumerate([colon, *gaps]):
            first, stop = map(self.index_at, gap)
            if first < stop:
                self.words[first:stop] = ["or" if number > 1 else ""] + [""] * (stop - first - 1)

    def _transpose(self, cells: list[tuple[Span, Span]]) -> None:
        """Put each value of a table after its name, as "name: value" on a line of its own."""
        lists: tuple[list[Any], ...] = self.words, self.written, self.starts, self.ends
        rows: list[tuple[str, str, int, int]] = []
        for pair in cells:
            for (start, end), mark in zip(pair, (":", STOP), strict=True):
                first, stop = self.index_at(start), self.index_at(end)
                rows += zip(*(each[first:stop] for each in lists), strict=True)
                if mark == STOP and stop == first + 1 and rows[-1][0] == "-":
                    rows[-1] = ("negative", *rows[-1][1:])
                rows.append((mark, mark, end, end))
        table = slice(self.index_at(cells[0][0][0]), self.index_at(cells[-1][1][1]))
        for each, column in zip(lists, zip(*rows, strict=True), strict=True):
            each[table] = column

    def index_at(self, offset: int) -> int:
        """The first word that starts at or after an offset."""
        return bisect_left(self.starts, offset)

    def span(self, start: int, stop: int) -> Span:
        """The offsets of a run of words, without the line ends that close it."""
        while stop > start + 1 and self.words[stop - 1] in _SKIPPED:
            stop -= 1
        return self.starts[start], max(self.starts[start], self.ends[stop - 1])

    def find(self, wanted: frozenset[str], start: int, stop: int) -> list[int]:
        is_wanted = map(wanted.__contains__, self.words[start:stop])
        return list(itertools.compress(itertools.count(start), is_wanted))

    def find_phrases(self, kinds: frozenset[Kind], start: int, stop: int) -> Iterator[int]:
        """Where a phrase of one of `kinds` may start. A longer phrase may overlap and win."""
        root = self.lexicon.root.longer
        for index in self.find(self.lexicon.first_words(kinds), start, stop):
            if not root[self.words[index]].kinds.isdisjoint(kinds) or any(
                meaning.kinds & kinds for meaning, _ in self._phrases_at(index, stop)
            ):
                yield index

    def has_phrase(self, kinds: frozenset[Kind], start: int, stop: int) -> bool:
        return next(self.find_phrases(kinds, start, stop), None) is not None

    def _runs_on(self, index: int) -> bool:
        """OCR puts a stop after every line, so the words on both sides must decide."""
        words, written = self.words, self.written
        last = words[index - 1] or words[max(0, index - 2)] or words[max(0, index - 3)]
        following, capital = words[index + 1], written[index + 1].istitle()
        if (last, following) in self.lexicon.pairs:
            return not (capital and written[index - 1].islower())
        if last in _OPEN_ENDS:  # but "Type: invasive" is a whole field
            return last in ":," or words[index - 2] != ":" or not capital
        if following in _OPEN_STARTS and not capital:
            return True
        if "%" in words[index + 2 : index + 3 + (following == "(")]:
            return True
        if written[index + 1].islower():  # not an item such as "b)", nor a field's name
            is_field = words[index] == LINE and ":" in words[index + 1 : index + 5]
            return len(following) > 1 and not is_field and self._has_capitals
        return following in ("no", "not", "absent", "none") and self._is_lone_answer(index + 1)

    def _is_lone_answer(self, index: int) -> bool:
        """Forms put "Not identified" on the line below its field."""
        meaning, end = self._longest(index, min(len(self.words), index + 2))
        return bool(meaning.after) and (end == len(self.words) or self.words[end] in BREAKS)

    def sentence(self, index: int, start: int, stop: int) -> range:
        """The words of the sentence around one, as far as it lies between `start` and `stop`."""
        start, stop = max(start, index - _MAX_REACH), min(stop, index + _MAX_REACH)
        before, after = bisect_left(self._ends, index), bisect_right(self._ends, index)
        start = max(start, self._ends[before - 1] + 1) if before else start
        return range(start, min(stop, self._ends[after]) if after < len(self._ends) else stop)

    def tokens(self, sentence: range) -> list[Token]:
        tokens = []
        words, starts, ends, root = self.words, self.starts, self.ends, self.lexicon.root.longer
        index, stop = sentence.start, sentence.stop
        while index < stop:
            word, end = words[index], index + 1
            if word not in _SKIPPED:
                meaning = root.get(word, _UNLISTED)
                if end < stop and (words[end] in meaning.longer or words[end] in _INTERRUPTIONS):
                    meaning, end = self._longest(index, stop)
                if meaning.kinds >= _TUMOUR_ADJECTIVE:
                    meaning = self._across_columns(meaning, end)
                known = meaning.kinds, meaning.before, meaning.after, meaning.finding
                tokens.append(Token(word, starts[index], ends[end - 1], *known))
            index = end
        return tokens

    def _across_columns(self, meaning: Meaning, end: int) -> Meaning:
        """Where OCR has mixed two columns, "squamous cell" ends a line and "carcinoma" starts a
        later one. A line with a capital of its own is a new statement."""
        words, written = self.words, self.written
        if end == len(words) or words[end] not in BREAKS:
            return meaning
        for index in range(end + 2, min(len(words), end + _MAX_INTERLEAVED)):
            if words[index - 1] in BREAKS and words[index] in meaning.longer:
                orphan = written[index].islower() or words[index] not in self.lexicon.root.longer
                for whole, _ in self._phrases_at(index, len(words), meaning) if orphan else ():
                    if Kind.TERM in whole.kinds and whole.finding is meaning.finding:
                        return Meaning(meaning.kinds | whole.kinds, finding=meaning.finding)
        return meaning

    def _longest(self, index: int, stop: int) -> tuple[Meaning, int]:
        """The longest phrase that starts at a word, or else that word, and where it ends."""
        return [(_UNLISTED, index + 1), *self._phrases_at(index, stop)][-1]

    def _phrases_at(
        self, index: int, stop: int, begun: Meaning | None = None
    ) -> Iterator[tuple[Meaning, int]]:
        """Each phrase that starts at a word, or goes on there from `begun`, and where it ends."""
        meaning = begun or self.lexicon.root
        for position in range(index, min(stop, index + _MAX_REACH)):
            if (word := self.words[position]) in meaning.longer:
                meaning = meaning.longer[word]
                if meaning.kinds:
                    yield meaning, position + 1
            elif word not in (_INTERRUPTIONS if position > index else _SKIPPED):
                return
