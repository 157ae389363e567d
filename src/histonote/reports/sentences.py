"""A report as words, its sentences, and their tokens. Offsets are into the unchanged text."""

import itertools
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from histonote.reports.lexicon import ENGLISH, Entry, Lexicon
from histonote.reports.spelling import LINE, PIECE, STOP
from histonote.terms import Finding

BREAKS = frozenset((STOP, LINE))
# Text with no punctuation is cut up, so that the work within a sentence has a bound.
MAX_SENTENCE = 200
_OPEN_ENDS = frozenset([*ENGLISH["wrapping"]["ends"], "("])
_OPEN_STARTS = frozenset([*ENGLISH["wrapping"]["starts"], ")"])
_PAGE_NUMBER = re.compile(r"[Pp](?:age|AGE):? {0,2}\d{1,3} {0,2}(?:of|OF|/) {0,2}\d{1,3}\.?")
_SPLITTERS = frozenset((STOP, LINE, "-", "!"))  # a scanner reads "l" as a bar or "!"
_UNLISTED = Entry()


@dataclass(slots=True)
class Token:
    """A phrase of the lexicon, or a word that is in none."""

    word: str
    """Its first word."""
    start: int
    end: int
    kinds: frozenset[str]
    before: str
    after: str
    finding: Finding | None

    @property
    def is_pattern(self) -> bool:
        return self.finding is not None and self.finding.role == "pattern"

    @property
    def is_tumour(self) -> bool:
        return self.finding is not None and self.finding.role in ("mixed", "tumour", "untyped")


class Words:
    """`words[i]` is the mended form of `written[i]`; it is empty for one that is to be skipped."""

    def __init__(self, text: str, lexicon: Lexicon) -> None:
        parts = PIECE.split(_PAGE_NUMBER.sub(lambda match: "\n" * len(match[0]), text))
        offsets = list(itertools.accumulate(map(len, parts)))
        self.lexicon = lexicon
        self.written = parts[1::2]
        self.starts, self.ends = offsets[0:-1:2], offsets[1::2]
        self.words = list(map(lexicon.speller.__getitem__, self.written))
        self._join_broken_words()
        self.breaks = self._sentence_breaks()

    def _join_broken_words(self) -> None:
        words, lexicon = self.words, self.lexicon
        beginnings, whole = lexicon.beginnings, lexicon.whole
        for index in [index for index, word in enumerate(words[:-1]) if word in beginnings]:
            first, last = words[index], index + 1
            joined = first + words[last]
            if words[last] in _SPLITTERS and last + 1 < len(words):
                last += 1
                joined = first + ("l" if self.written[last - 1] in "|!" else "") + words[last]
                if first not in lexicon.known and len(words[last]) > 2:
                    joined = lexicon.speller[joined]
            if joined in whole and first and (first, words[last]) not in lexicon.pairs:
                words[index : last + 1] = [joined] + [""] * (last - index)
                self.ends[index] = self.ends[last]

    def _sentence_breaks(self) -> list[int]:
        """The stops and line ends that end a sentence. The others are skipped from now on."""
        words, breaks = self.words, [-1]
        for index in [index for index, word in enumerate(words) if word in BREAKS]:
            if 0 < index < len(words) - 1 and self._runs_on(index, breaks[-1] + 1):
                words[index] = ""
            else:
                breaks.append(index)
        return breaks[1:]

    def _runs_on(self, index: int, first: int) -> bool:
        words, written = self.words, self.written
        last, following = words[index - 1], words[index + 1]
        if not last:
            last = words[max(0, index - 2)] or words[max(0, index - 3)]
        capital = written[index + 1].istitle()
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
            return len(following) > 1 and not is_field and not written[first].islower()
        return self._is_lone_answer(index + 1)

    def _is_lone_answer(self, index: int) -> bool:
        """Forms put "Not identified" on the line below its field."""
        if self.words[index] not in ("no", "not", "absent", "none"):
            return False
        entry, end = self._longest(index, len(self.words))
        return bool(entry.after) and (end == len(self.words) or self.words[end] in BREAKS)

    def sentences(self, start: int, stop: int) -> Iterator[list[Token]]:
        """The tokens of each sentence between two words that may name a finding or a specimen."""
        inner = self.breaks[bisect_left(self.breaks, start) : bisect_left(self.breaks, stop)]
        for end in [*inner, stop]:
            if not self.lexicon.triggers.isdisjoint(self.words[start:end]):
                for first in range(start, end, MAX_SENTENCE):
                    yield self._tokens(first, min(end, first + MAX_SENTENCE))
            start = end + 1

    def _tokens(self, index: int, stop: int) -> list[Token]:
        tokens = []
        words, starts, ends, root = self.words, self.starts, self.ends, self.lexicon.root.longer
        while index < stop:
            end = index + 1
            if word := words[index]:
                entry = root.get(word, _UNLISTED)
                if entry.longer:
                    entry, end = self._longest(index, stop)
                span = starts[index], ends[end - 1]
                tokens.append(
                    Token(word, *span, entry.kinds, entry.before, entry.after, entry.finding)
                )
            index = end
        return tokens

    def _longest(self, index: int, stop: int) -> tuple[Entry, int]:
        """The longest phrase that starts at a word, and where it ends."""
        found, entry = (_UNLISTED, index + 1), self.lexicon.root
        for position in range(index, stop):
            if word := self.words[position]:
                if word not in entry.longer:
                    break
                entry = entry.longer[word]
                if entry.listed:
                    found = entry, position + 1
        return found
