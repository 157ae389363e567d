"""The phrases that are known to be headings: shipped, added by a user, or curated."""

import enum
import functools
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from histonote.errors import InputError
from histonote.io.storage import PathLike
from histonote.io.tables import Row, Table, is_missing, keyword, parse_number, read_table
from histonote.io.text import read_toml
from histonote.notes.headings import SUBTITLE, TITLE, UNCATEGORISED

_MIN_LETTERS = 6  # in a shorter word, one changed letter too often makes another word
_REMEMBERED = 1 << 14


class Misreadings:
    """Gives the known word that differs in one letter, or else the word itself."""

    def __init__(self, known: Collection[str]) -> None:
        self._by_gap = {gap: word for word in sorted(known) for gap in _gapped(word)}
        self._by_gap |= {word: word for word in known}
        self._seen: dict[str, str] = {}

    def __call__(self, word: str) -> str:
        if len(word) < _MIN_LETTERS:
            return word
        if (right := self._seen.get(word)) is None:
            if len(self._seen) >= _REMEMBERED:
                self._seen.clear()
            near = map(self._by_gap.get, (word, *_gapped(word)))
            right = self._seen[word] = next(filter(None, near), word)
        return right


def _gapped(word: str) -> list[str]:
    return [f"{word[:index]}?{word[index + 1 :]}" for index in range(len(word))]


FORMAT_VERSION = 1

_LISTS = ("modifiers", "subtitles", "synoptic_fields", "synoptic_words", "fields", "sentence_words")
_TABLES = {"titles": list, "keywords": list, "loinc": str}


def read_shipped() -> dict[str, Any]:
    return tomllib.loads(
        resources.files(__package__).joinpath("vocabulary.toml").read_text("utf-8")
    )


def read_additions(path: Path) -> dict[str, Any]:
    remedy = 'write lines such as wound_care = ["dressings"] below a line [titles]'
    file = read_toml(path, FORMAT_VERSION, remedy)
    for name, value in file.items():
        if name not in (*_LISTS, *_TABLES):
            known = ", ".join((*_TABLES, *_LISTS))
            raise InputError(path, f"has the unknown key {name[:40]}", f"use only {known}")
        if not _is_well_formed(name, value):
            raise InputError(path, f"its {name} has the wrong form", remedy)
    return file


def _is_well_formed(name: str, value: object) -> bool:
    def holds(kind: type, item: object) -> bool:
        texts = item if isinstance(item, list) else [item]
        return isinstance(item, kind) and all(isinstance(text, str) for text in texts)

    if name in _LISTS:
        return holds(list, value)
    return isinstance(value, dict) and all(holds(_TABLES[name], item) for item in value.values())


DECIDED_COLUMNS = ("decision", "level", "category")

_DECISIONS = {
    **dict.fromkeys(("keep", "yes", "y", "true", 1), True),
    **dict.fromkeys(("reject", "no", "n", "false", 0), False),
}
_LEVELS = {"title": TITLE, "subtitle": SUBTITLE, TITLE: TITLE, SUBTITLE: SUBTITLE}


class Verdict(NamedTuple):
    """What was said of one heading. None leaves a question to the detector."""

    heading: str
    keep: bool | None = None
    level: int | None = None
    category: str | None = None


def read_curation(path: Path) -> list[Verdict]:
    """The rows in which somebody decided something."""
    table = read_table(path, "heading")
    if not set(DECIDED_COLUMNS) & set(table.columns):
        cause = f"has none of the columns {', '.join(DECIDED_COLUMNS)}"
        raise InputError(path, cause, "keep the header that `titles` wrote")
    verdicts = (_verdict(table, row) for row in table.rows)
    return [each for each in verdicts if each != Verdict(each.heading)]


def _verdict(table: Table, row: Row) -> Verdict:
    table.check_fit(row)
    decision, level, category = (_value(row.cells.get(name, "")) for name in DECIDED_COLUMNS)
    if (decision, level, category) != (None, None, None) and not row.cells["heading"]:
        raise table.error(row, "decides about no heading", "write the heading, or empty the row")
    if decision not in (None, *_DECISIONS):
        raise table.error(row, "its decision is unknown", "write keep or reject, or nothing")
    if level not in (None, *_LEVELS):
        raise table.error(row, "its level is unknown", "write 1 or 2, or nothing")
    name = None if category is None else "_".join(str(category).split())
    return Verdict(row.cells["heading"], _DECISIONS.get(decision), _LEVELS.get(level), name)


def _value(cell: str) -> str | int | None:
    if is_missing(cell):
        return None
    return int(number) if (number := parse_number(cell)).is_integer() else keyword(cell)


_WORD = re.compile(r"[^\W_]+")
_OPTIONAL_PLURAL = re.compile(r" ?\((?:e?s)\)")
_FILLERS = frozenset({"and", "of", "the"})
_MAX_WORDS = 10
_AFTER_SYSTEM = ("exam", "examination", "system")

Key = tuple[str, ...]


class Kind(enum.Enum):
    TITLE = enum.auto()
    SUBTITLE = enum.auto()
    SYNOPTIC = enum.auto()
    """A field of a pathology report's checklist, which is a subtitle."""
    FIELD = enum.auto()
    """An administrative field, a measurement or part of a prescription."""
    PROSE = enum.auto()
    UNLISTED = enum.auto()
    REJECTED = enum.auto()
    """The user has named it as no heading."""


class Entry(NamedTuple):
    kind: Kind
    category: str | None = None
    listed: bool = False
    """As a heading, by a vocabulary or a curation file."""
    kept: bool = False
    """The user has named it as a heading."""
    level: int | None = None
    """The level that a curation file gives it everywhere."""
    loinc: str | None = None


def key_of(phrase: str) -> Key:
    """What phrases are compared by."""
    words = _WORD.findall(_OPTIONAL_PLURAL.sub("", phrase.lower()))
    return tuple([_singular(word) for word in words if word not in _FILLERS])


@functools.lru_cache(_REMEMBERED)
def _singular(word: str) -> str:
    """Crude, but applied to both sides of a comparison. Short words may be abbreviations."""
    if word.endswith("ies"):
        return word[:-3] + "y"
    if word == "diagnoses":
        return "diagnosis"
    return word.removesuffix("s") if len(word) > 3 and not word.endswith("is") else word


class Vocabulary:
    """The shipped file, overruled by a user's `additions`, and those by the `verdicts`."""

    def __init__(self, additions: Mapping[str, Any], verdicts: Iterable[Verdict] = ()) -> None:
        self._loinc: dict[Key, str] = {}
        self._entries: dict[Key, Entry] = {}
        self._keywords: dict[Key, str] = {}
        self._modifiers: set[Key] = set()
        self._sentence_words: set[str] = set()
        self._synoptic_words: set[str] = set()
        self._seen: dict[str, Entry] = {}
        self._add(read_shipped(), by_user=False)
        self._add(additions, by_user=True)
        self._keyword_starts = {word for key in self._keywords for word in key[:1]}
        self._mend = Misreadings(self._synoptic_words.union(*self._entries))
        self._curated = {key_of(each.heading): self._overruled(each) for each in verdicts}
        entries = [*self._entries.values(), *self._curated.values()]
        named = {entry.category for entry in entries if entry.category}
        self.categories = (*sorted(named | set(self._keywords.values())), UNCATEGORISED)
        self.has_kept = any(entry.kept for entry in entries)

    def _add(self, file: Mapping[str, Any], by_user: bool) -> None:
        heading = functools.partial(Entry, listed=True, kept=by_user)
        lists = [
            (file.get("fields", ()), Entry(Kind.REJECTED if by_user else Kind.FIELD)),
            (file.get("subtitles", ()), heading(Kind.SUBTITLE)),
            (file.get("synoptic_fields", ()), heading(Kind.SYNOPTIC)),
            *((each, heading(Kind.TITLE, name)) for name, each in file.get("titles", {}).items()),
        ]
        self._entries |= {key_of(phrase): entry for phrases, entry in lists for phrase in phrases}
        for category, words in file.get("keywords", {}).items():
            self._keywords |= dict.fromkeys(map(key_of, words), category)
        self._modifiers.update(map(key_of, file.get("modifiers", ())))
        self._sentence_words.update(map(str.lower, file.get("sentence_words", ())))
        self._synoptic_words.update(key_of(" ".join(file.get("synoptic_words", ()))))
        self._loinc |= {key_of(name): code for name, code in file.get("loinc", {}).items()}

    def _overruled(self, verdict: Verdict) -> Entry:
        if verdict.keep is False:
            return Entry(Kind.REJECTED)
        known = self._classify(verdict.heading, key_of(verdict.heading))
        category = verdict.category or known.category
        if not verdict.keep and not verdict.level:
            return known._replace(category=category)
        kind = {TITLE: Kind.TITLE, SUBTITLE: Kind.SUBTITLE}.get(verdict.level or 0, known.kind)
        kind = Kind.UNLISTED if kind in (Kind.FIELD, Kind.PROSE, Kind.REJECTED) else kind
        return Entry(kind, category, listed=True, kept=True, level=verdict.level)

    def look_up(self, phrase: str) -> Entry:
        if (entry := self._seen.get(phrase)) is None:
            if len(self._seen) >= _REMEMBERED:
                self._seen.clear()
            key = key_of(phrase)
            entry = self._curated.get(key) or self._classify(phrase, key)
            if entry.category:
                code = self._loinc.get(key) or self._loinc.get(key_of(entry.category))
                entry = entry._replace(loinc=code)
            self._seen[phrase] = entry
        return entry

    def look_up_misread(self, phrase: str) -> Entry:
        """`look_up`, allowing each long word one wrong letter if that makes the phrase known."""
        entry = self.look_up(phrase)
        if entry.listed or entry.kind not in (Kind.UNLISTED, Kind.SYNOPTIC):
            return entry
        words = phrase.lower().split()
        if (right := list(map(self._mend, words))) == words:
            return entry
        mended = self.look_up(" ".join(right))
        return mended if mended.listed or mended.kind is Kind.SYNOPTIC else entry

    def _classify(self, phrase: str, key: Key) -> Entry:
        if not key or len(key) > _MAX_WORDS:
            return Entry(Kind.PROSE)
        if entry := self._entries.get(key) or self._modified_title(key):
            return entry
        category = self._by_keyword(key)
        if not self._sentence_words.isdisjoint(phrase.lower().split()):
            return Entry(Kind.PROSE, category)  # a tagger may take "Medications that we stopped"
        of_system = self._entries.get(key[:-1]) == Entry(Kind.SUBTITLE, listed=True)
        if of_system and key[-1] in _AFTER_SYSTEM:  # "Neurologic Examination"
            return Entry(Kind.SUBTITLE, category, listed=True)
        synoptic = category != "synoptic_report" and not self._synoptic_words.isdisjoint(key)
        return Entry(Kind.SYNOPTIC if synoptic else Kind.UNLISTED, category)

    def _modified_title(self, key: Key) -> Entry | None:
        for length in (1, 2):
            if key[:length] in self._modifiers and len(key[-1]) > 1:  # not "Patient A"
                entry = self._entries.get(key[length:]) or self._modified_title(key[length:])
                if entry and entry.kind is Kind.TITLE:
                    return entry
        return None

    def _by_keyword(self, key: Key) -> str | None:
        """The category of the first keyword in the phrase, the longer one where two start alike."""
        starts = (start for start, word in enumerate(key) if word in self._keyword_starts)
        parts = (key[start : start + size] for start in starts for size in (3, 2, 1))
        return next(filter(None, map(self._keywords.get, parts)), None)


def load_vocabulary(
    additions: PathLike | None = None, curation: PathLike | None = None
) -> Vocabulary:
    if additions is None and curation is None:
        return _standard()
    verdicts = () if curation is None else read_curation(Path(curation))
    return Vocabulary({} if additions is None else read_additions(Path(additions)), verdicts)


@functools.cache
def _standard() -> Vocabulary:
    return Vocabulary({})
