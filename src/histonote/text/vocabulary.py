"""What a phrase is known to be, from `vocabulary.toml`."""

import enum
import functools
import re
import tomllib
from importlib import resources
from typing import NamedTuple

_WORD = re.compile(r"[^\W_]+")
_OPTIONAL_PLURAL = re.compile(r" ?\((?:e?s)\)")
_FILLERS = frozenset({"and", "of", "the"})
_MAX_WORDS = 10
_EXAM = ("exam", "examination")

_Key = tuple[str, ...]


class Kind(enum.Enum):
    TITLE = enum.auto()
    SUBTITLE = enum.auto()
    FIELD = enum.auto()
    """An administrative field, a measurement or part of a prescription."""
    PROSE = enum.auto()
    UNLISTED = enum.auto()


class Entry(NamedTuple):
    kind: Kind
    category: str | None = None


def _key(phrase: str) -> _Key:
    words = _WORD.findall(_OPTIONAL_PLURAL.sub("", phrase.lower()))
    return tuple(_singular(word) for word in words if word not in _FILLERS)


def _singular(word: str) -> str:
    """Crude, but applied to both sides of a comparison. Short words may be abbreviations."""
    if word.endswith("ies"):
        return word[:-3] + "y"
    if word == "diagnoses":
        return "diagnosis"
    return word.removesuffix("s") if len(word) > 3 and not word.endswith("is") else word


class _Vocabulary(NamedTuple):
    entries: dict[_Key, Entry]
    modifiers: frozenset[_Key]
    sentence_words: frozenset[str]


@functools.cache
def _vocabulary() -> _Vocabulary:
    text = resources.files(__package__).joinpath("vocabulary.toml").read_text("utf-8")
    data = tomllib.loads(text)
    entries = {_key(phrase): Entry(Kind.FIELD) for phrase in data["fields"]}
    entries |= {_key(phrase): Entry(Kind.SUBTITLE) for phrase in data["subtitles"]}
    for category, phrases in data["titles"].items():
        entries |= {_key(phrase): Entry(Kind.TITLE, category) for phrase in phrases}
    return _Vocabulary(
        entries, frozenset(map(_key, data["modifiers"])), frozenset(data["sentence_words"])
    )


@functools.lru_cache(maxsize=1 << 16)
def look_up(phrase: str) -> Entry:
    vocabulary, key = _vocabulary(), _key(phrase)
    if entry := vocabulary.entries.get(key) or _modified_title(key):
        return entry
    if not key or len(key) > _MAX_WORDS or vocabulary.sentence_words & set(phrase.lower().split()):
        return Entry(Kind.PROSE)
    category = "physical_exam" if key[-1] in _EXAM else None  # "Neurologic Examination"
    of_system = vocabulary.entries.get(key[:-1]) == Entry(Kind.SUBTITLE)
    if of_system and (category or key[-1] == "system"):
        return Entry(Kind.SUBTITLE, category)
    return Entry(Kind.UNLISTED)


def _modified_title(key: _Key) -> Entry | None:
    vocabulary = _vocabulary()
    for length in (1, 2):
        if key[:length] in vocabulary.modifiers and len(key[-1]) > 1:  # not "Patient A"
            entry = vocabulary.entries.get(key[length:]) or _modified_title(key[length:])
            if entry and entry.kind is Kind.TITLE:
                return entry
    return None
