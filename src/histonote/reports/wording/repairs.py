"""Mends the damage that spans several words of a scanned report.

`words` is changed in place and keeps its length: a word that is joined to another becomes empty.
"""

import difflib
import re
from bisect import bisect_left
from dataclasses import dataclass

from histonote.reports.wording.lexicon import Lexicon
from histonote.reports.wording.spelling import LINE, STOP

_SPLITTERS = frozenset((STOP, LINE, "-", "!"))  # a scanner reads "l" as a bar or "!"
_SPACED = re.compile(r" [A-Za-z] [A-Za-z](?: [ -]{0,2}[A-Za-z]\b){2,}")
_MAX_SPACED = 25
_MIN_LIKENESS = 0.8


@dataclass(frozen=True)
class Repairs:
    lexicon: Lexicon
    words: list[str]
    written: list[str]
    starts: list[int]
    ends: list[int]

    def make(self, text: str) -> None:
        self._join_letters(text)
        repairable = self.lexicon.repairable
        for index in [at for at, word in enumerate(self.words[:-1]) if word in repairable]:
            if self.words[index] in self.lexicon.beginnings:
                self._join_broken_word(index)
            if index and self.words[index] == "-":
                self._drop_hyphen(index)
            elif index and self.words[index] in self.lexicon.second_words:
                self._mend_opening(index)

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
        if joined in lexicon.whole and first and (first, words[last]) not in lexicon.pairs:
            self._join(index, last, joined)

    def _drop_hyphen(self, index: int) -> None:
        """The dash in "non - small" is a hyphen, but not the one in "lung - carcinoma"."""
        first = next(filter(None, reversed(self.words[max(0, index - _MAX_SPACED) : index])), "")
        if (first, self.words[index + 1]) in self.lexicon.joints:
            alone = self.lexicon.root.longer.get(first)
            if not alone or not alone.kinds or "prefix" in alone.kinds:
                self.words[index] = ""

    def _mend_opening(self, index: int) -> None:
        """Before "cell carcinoma", a word may be further from "squamous" than it may alone."""
        if (word := self.words[index - 1]) in self.lexicon.known:
            return
        if options := self.lexicon.openings.get(tuple(self.words[index : index + 2])):
            like = difflib.get_close_matches(word, sorted(options), 1, _MIN_LIKENESS)
            self.words[index - 1] = like[0] if like else word
