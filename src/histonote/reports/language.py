"""Whether a report is in English. In another language its denials would be read as diagnoses."""

import re

from histonote.reports.lexicon import ENGLISH, plain
from histonote.reports.tokenize import Words

_LISTS = {name: frozenset(" ".join(each).split()) for name, each in ENGLISH["language"].items()}
_OTHER_ALPHABET = re.compile("[\u0370-\u1dff\u3040-\u9fff\uac00-\ud7af]")
_MIN_UNKNOWN_WORDS, _CLEARLY_ENGLISH = 7, 20


def is_english(text: str, words: Words) -> bool:
    """False if more of its words are another language's than English, or if none is English."""
    if not text.isascii():
        others = len(_OTHER_ALPHABET.findall(text))
        if others > 1 and 5 * others > sum(map(str.isalpha, text)):
            return False
    if len(_LISTS["english"].intersection(words.words)) > _CLEARLY_ENGLISH:
        return True
    distinct = set(map(plain, set(words.written)))
    english = len(distinct & _LISTS["english"])
    foreign = len(distinct & _LISTS["foreign"]) + len(distinct & _LISTS["mostly_foreign"]) / 2
    if english or foreign >= 1:
        return english > foreign or (english > 0 and 20 * foreign < len(distinct))
    long = [word for word in distinct if len(word) > 3 and word.isalpha()]
    unknown = sum(word not in words.lexicon.known for word in long)
    return unknown < _MIN_UNKNOWN_WORDS or 4 * unknown < 3 * len(long)
