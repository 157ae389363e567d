"""The category of a heading that the vocabulary does not list, from the names that it is like."""

import bisect
import difflib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

Key = tuple[str, ...]

_MIN_LETTERS = 5
_PREPOSITIONS = frozenset({"at", "by", "during", "in", "on", "or", "to", "upon", "with"})
_LIGHT_WORDS = frozenset({"detail", "history", "list", "section"})  # they count as modifiers do
_MODIFIER_WEIGHT = 0.2
_SAME, _ALIKE = 0.8, 0.55
"""The share of two names' words that they must have in common."""


class Match(NamedTuple):
    category: str | None
    certain: bool = False
    """The heading is a known name but for its spelling, word order or modifiers."""


class Likeness:
    """Compares a heading's words with those of known names, after spelling them out.

    Args:
        names: The category of each known name. Of two that fit equally well, the later wins.
        keywords: Two tables of words that suggest a category. The first outranks a name that is
            only similar, and the second is the last resort.
        abbreviations: The long form of each short form.
        modifiers: Words that count for little, such as "current".
        ordinary_words: Words that are never taken for a short form or a misspelling.
    """

    def __init__(
        self,
        names: Iterable[tuple[Key, str]],
        keywords: Iterable[Mapping[Key, str]],
        abbreviations: Mapping[Key, Key],
        modifiers: Collection[str],
        ordinary_words: Collection[str],
    ) -> None:
        self._abbreviations, self._modifiers = abbreviations, modifiers
        self._light = _LIGHT_WORDS.union(modifiers)
        self._exact = dict(names)
        # A lone letter is a title in a SOAP note, but says nothing within a longer name.
        self._names = [
            (frozenset(self._expand(key)), category)
            for key, category in self._exact.items()
            if any(len(word) > 1 for word in key)
        ]
        self._keywords = [{tuple(self._expand(k)): c for k, c in t.items()} for t in keywords]
        self._with_word: dict[str, list[int]] = defaultdict(list)
        for number, (words, _) in enumerate(self._names):
            for word in words:
                self._with_word[word].append(number)
        keys = (key for table in self._keywords for key in table)
        self._words = sorted(set(self._with_word).union(modifiers, ordinary_words, *keys))

    def __call__(self, key: Key) -> Match:
        if key in self._exact:
            return Match(self._exact[key], certain=True)
        words = tuple(map(self._nearest_word, self._expand(key)))
        own = frozenset(words)
        telling = (word for word in own if word not in self._modifiers)
        numbers = {number for word in telling for number in self._with_word.get(word, ())}
        score, best = max(((self._overlap(own, n), n) for n in numbers), default=(0.0, 0))
        if score >= _SAME:
            return Match(self._names[best][1], certain=True)
        runs = [words[start : start + size] for start in range(len(words)) for size in (3, 2, 1)]
        keyword, hint = (next(filter(None, map(each.get, runs)), None) for each in self._keywords)
        return Match(keyword or (self._names[best][1] if score >= _ALIKE else hint))

    def _overlap(self, words: frozenset[str], number: int) -> float:
        name = self._names[number][0]
        # The modifier of a known name matters: "past illness" is not "present illness".
        shared, missing = len(words & name), len(name - words)
        extra = sum(_MODIFIER_WEIGHT if word in self._light else 1 for word in words - name)
        return shared / (shared + missing + extra)

    def _expand(self, key: Key) -> Iterator[str]:
        while key:
            size = 2 if key[:2] in self._abbreviations else 1
            words = self._abbreviations.get(key[:size], key[:size])
            yield from (word for word in words if word not in _PREPOSITIONS)
            key = key[size:]

    def _nearest_word(self, word: str) -> str:
        """The known word that this one is cut short from, or a misspelling of."""
        first, after = (bisect.bisect_left(self._words, word[:3] + end) for end in ("", "~"))
        similar = self._words[first:after]
        if len(word) < _MIN_LETTERS or word in similar:
            return word
        longer = (known for known in similar if known.startswith(word))
        return next(longer, None) or (*difflib.get_close_matches(word, similar, 1, 0.86), word)[0]
