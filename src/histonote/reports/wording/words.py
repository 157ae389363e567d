"""A report as a list of words, in which phrases and sentences are found.

Most of a report says nothing about the labels, so a sentence is only found when it is asked for.
"""

import itertools
import re
from collections.abc import Iterator

from histonote.reports.wording.lexicon import ENGLISH, Lexicon, Meaning
from histonote.reports.wording.repairs import Repairs
from histonote.reports.wording.spelling import LINE, PIECE, STOP
from histonote.reports.wording.tokens import Token

BREAKS = frozenset((STOP, LINE))
# Text with no punctuation is cut up, so that the work within a sentence has a bound.
_MAX_REACH = 100
_OPEN_ENDS = frozenset([*ENGLISH["wrapping"]["ends"], "("])
_OPEN_STARTS = frozenset([*ENGLISH["wrapping"]["starts"], ")"])
_PAGE_NUMBER = re.compile(
    r"[Pp](?:age|AGE):? {0,2}\d{1,3}(?: {0,2}(?:of|OF|/) {0,2}\d{1,3}\.?|(?=[-= ]{0,9}[\n\r\f]))"
)
# How many words of a neighbouring column may stand between two lines of a tumour's name.
_MAX_INTERLEAVED = 30
_SKIPPED = BREAKS | {""}  # within a sentence
_ADVERBS = frozenset(ENGLISH["spelling"]["adverbs"])
_INTERRUPTIONS = _SKIPPED | _ADVERBS
_UNLISTED = Meaning()


def _without_page_numbers(text: str) -> str:
    """Line ends take their place, and that of the rules drawn around them, so offsets hold."""
    parts, done = [], 0
    for match in _PAGE_NUMBER.finditer(text):
        before = text[done : match.start()].rstrip("-= ")
        after = text[match.end() : match.end() + 9]
        end = match.end() + len(after) - len(after.lstrip("-= "))
        parts.append(before.ljust(end - done, "\n"))
        done = end
    return "".join([*parts, text[done:]])


class Words:
    """`words[i]` is the mended form of `written[i]`; it is empty for one that is to be skipped."""

    def __init__(self, text: str, lexicon: Lexicon) -> None:
        parts = PIECE.split(_without_page_numbers(text))
        offsets = list(itertools.accumulate(map(len, parts)))
        self.lexicon = lexicon
        self.written = parts[1::2]
        self.starts, self.ends = offsets[0:-1:2], offsets[1::2]
        self.words = list(map(lexicon.speller.__getitem__, self.written))
        self._has_capitals = not text.islower()
        Repairs(lexicon, self.words, self.written, self.starts, self.ends).make(text)

    def find(self, wanted: frozenset[str], start: int, stop: int) -> list[int]:
        return [at for at, word in enumerate(self.words[start:stop], start) if word in wanted]

    def find_phrases(self, kinds: frozenset[str], start: int, stop: int) -> Iterator[int]:
        """Where a phrase of one of `kinds` may start. Only `tokens` tells whether it stands."""
        for index in self.find(self.lexicon.first_words(kinds), start, stop):
            if any(meaning.kinds & kinds for meaning, _ in self._phrases_at(index, stop)):
                yield index

    def has_phrase(self, kinds: frozenset[str], start: int, stop: int) -> bool:
        return next(self.find_phrases(kinds, start, stop), None) is not None

    def ends_sentence(self, index: int) -> bool:
        """Whether a stop or a line's end is here, and the sentence does not run on past it."""
        if self.words[index] not in BREAKS:
            return False
        return not 0 < index < len(self.words) - 1 or not self._runs_on(index)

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
        words = self.words
        start, stop = max(start, index - _MAX_REACH), min(stop, index + _MAX_REACH)
        for before in range(index - 1, start - 1, -1):
            if words[before] in BREAKS and self.ends_sentence(before):
                start = before + 1
                break
        for after in range(index + 1, stop):
            if words[after] in BREAKS and self.ends_sentence(after):
                return range(start, after)
        return range(start, stop)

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
                if "qualifier" in meaning.kinds and "malignant" in meaning.kinds:
                    meaning = self._resumed(meaning, end)
                known = meaning.kinds, meaning.before, meaning.after, meaning.finding
                tokens.append(Token(word, starts[index], ends[end - 1], *known))
            index = end
        return tokens

    def _resumed(self, meaning: Meaning, end: int) -> Meaning:
        """Where OCR has mixed two columns, "squamous cell" ends a line and "carcinoma" starts a
        later one. A line with a capital of its own is a new statement."""
        words, written = self.words, self.written
        if end == len(words) or words[end] not in BREAKS:
            return meaning
        for index in range(end + 2, min(len(words), end + _MAX_INTERLEAVED)):
            if words[index - 1] in BREAKS and words[index] in meaning.longer:
                orphan = written[index].islower() or words[index] not in self.lexicon.root.longer
                for whole, _ in self._phrases_at(index, len(words), meaning) if orphan else ():
                    if "term" in whole.kinds and whole.finding is meaning.finding:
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
