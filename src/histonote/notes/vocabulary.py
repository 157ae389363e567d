"""Known headings and their categories: the shipped list, a user's additions and a curation file."""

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
from histonote.notes.likeness import Key, Likeness

FORMAT_VERSION = 1

_MIN_LETTERS = 6  # in a shorter word, one changed letter too often makes another word
_CACHE_SIZE = 1 << 14
_LISTS = (
    *("modifiers", "subtitles", "synoptic_fields", "synoptic_words", "fields"),
    *("sentence_words", "ordinary_words"),
)
_TABLES = {
    **dict.fromkeys(("titles", "synonyms", "abbreviations", "keywords", "hints"), list),
    "loinc": str,
}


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


class Decision(NamedTuple):
    """One row of a curation file. A field that is None is left to the detector."""

    heading: str
    keep: bool | None = None
    level: int | None = None
    category: str | None = None


def read_curation(path: Path) -> list[Decision]:
    """Return the rows of a curation file that hold a decision, a level or a category."""
    table = read_table(path, "heading")
    if not set(DECIDED_COLUMNS) & set(table.columns):
        cause = f"has none of the columns {', '.join(DECIDED_COLUMNS)}"
        raise InputError(path, cause, "keep the header that `titles` wrote")
    decisions = (_decision(table, row) for row in table.rows)
    return [each for each in decisions if each != Decision(each.heading)]


def _decision(table: Table, row: Row) -> Decision:
    table.check_fit(row)
    decision, level, category = (_value(row.cells.get(name, "")) for name in DECIDED_COLUMNS)
    if (decision, level, category) != (None, None, None) and not row.cells["heading"]:
        raise table.error(
            row, "has a decision but no heading", "write the heading, or empty the row"
        )
    if decision not in (None, *_DECISIONS):
        raise table.error(row, "its decision is unknown", "write keep or reject, or nothing")
    if level not in (None, *_LEVELS):
        raise table.error(row, "its level is unknown", "write 1 or 2, or nothing")
    name = None if category is None else "_".join(str(category).split())
    return Decision(row.cells["heading"], _DECISIONS.get(decision), _LEVELS.get(level), name)


def _value(cell: str) -> str | int | None:
    if is_missing(cell):
        return None
    return int(number) if (number := parse_number(cell)).is_integer() else keyword(cell)


_WORD = re.compile(r"[^\W_]+")
_OPTIONAL_PLURAL = re.compile(r" ?\((?:e?s)\)")
_RUN_TOGETHER = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])|(?i:(?<=[a-z]{3})(?=hx\b))|\d+")
_DOT_IN_INITIALS = re.compile(r"(?<=\b\w)\.(?=\w\b)")
# "Internal Medicine" is no list of medicines, pets are no PET scans, and bloods are tests.
_IRREGULAR = {"diagnoses": "diagnosis"} | {each: each for each in ("medicines", "pets", "bloods")}
_FILLERS = frozenset({"and", "of", "the"})
_MAX_WORDS = 10
_AFTER_SYSTEM = ("exam", "examination", "system")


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
    """The user has said that it is not a heading."""


class Entry(NamedTuple):
    kind: Kind
    category: str | None = None
    listed: bool = False
    """A vocabulary or a curation file lists it as a heading."""
    kept: bool = False
    """The user has named it as a heading."""
    level: int | None = None
    """The level that a curation file gives it everywhere."""
    loinc: str | None = None


def key_of(phrase: str) -> Key:
    """A phrase's words without case, punctuation, plural endings or filler words."""
    words = _WORD.findall(_OPTIONAL_PLURAL.sub("", phrase.lower()))
    return tuple([_singular(word) for word in words if word not in _FILLERS])


@functools.lru_cache(_CACHE_SIZE)
def _singular(word: str) -> str:
    """Crude, but applied to both sides of a comparison. Short words may be abbreviations."""
    if word.endswith("ies"):
        return word[:-3] + "y"
    if word.endswith("sses"):
        return word[:-3]
    if word in _IRREGULAR:
        return _IRREGULAR[word]
    return word.removesuffix("s") if len(word) > 3 and not word.endswith("is") else word


def _inverted(table: Mapping[str, Iterable[str]]) -> dict[Key, str]:
    return {key_of(phrase): name for name, phrases in table.items() for phrase in phrases}


class SpellingCorrector:
    """Return the known word that differs from a word in one letter, or else the word itself."""

    def __init__(self, known: Collection[str]) -> None:
        self._by_wildcard = {each: word for word in sorted(known) for each in _wildcards(word)}
        self._by_wildcard |= {word: word for word in known}

    def __call__(self, word: str) -> str:
        if len(word) < _MIN_LETTERS:
            return word
        return next(filter(None, map(self._by_wildcard.get, (word, *_wildcards(word)))), word)


def _wildcards(word: str) -> list[str]:
    return [f"{word[:index]}?{word[index + 1 :]}" for index in range(len(word))]


class Vocabulary:
    """A user's `additions` overrule the shipped file, and the curated `decisions` overrule both."""

    def __init__(self, additions: Mapping[str, Any], decisions: Iterable[Decision] = ()) -> None:
        self._loinc: dict[Key, str] = {}
        self._entries: dict[Key, Entry] = {}
        self._keywords: dict[Key, str] = {}
        self._modifiers: set[Key] = set()
        self._sentence_words: set[str] = set()
        self._synoptic_words: set[str] = set()
        self._ordinary_words: set[str] = set()
        self._sources = additions, tuple(decisions)
        self.look_up = functools.lru_cache(_CACHE_SIZE)(self._look_up)
        self.look_up_misread = functools.lru_cache(_CACHE_SIZE)(self._look_up_misread)
        self.categorise = functools.lru_cache(_CACHE_SIZE)(self._categorise)
        self._synonyms: dict[Key, str] = {}
        self._hints: dict[Key, str] = {}
        self._abbreviations: dict[Key, Key] = {}
        self._add(read_shipped(), by_user=False)
        self._add(additions, by_user=True)
        self._keyword_starts = {word for key in self._keywords for word in key[:1]}
        self._correct = SpellingCorrector(self._synoptic_words.union(*self._entries))
        self._curated = {
            key_of(each.heading): self._curated_entry(each) for each in self._sources[1]
        }
        self._curated_categories = {key_of(e.heading) for e in self._sources[1] if e.category}
        entries = [*self._entries.values(), *self._curated.values()]
        named = {entry.category for entry in entries if entry.category}
        tables = self._synonyms, self._keywords, self._hints
        self.categories = (*sorted(named.union(*(each.values() for each in tables))), UNCATEGORISED)
        self.has_kept = any(entry.kept for entry in entries)

    def __reduce__(self) -> tuple[object, ...]:
        return Vocabulary, self._sources  # the caches cannot be pickled

    def _add(self, file: Mapping[str, Any], by_user: bool) -> None:
        heading = functools.partial(Entry, listed=True, kept=by_user)
        lists = [
            (file.get("fields", ()), Entry(Kind.REJECTED if by_user else Kind.FIELD)),
            (file.get("subtitles", ()), heading(Kind.SUBTITLE)),
            (file.get("synoptic_fields", ()), heading(Kind.SYNOPTIC)),
            *((each, heading(Kind.TITLE, name)) for name, each in file.get("titles", {}).items()),
        ]
        self._entries |= {key_of(phrase): entry for phrases, entry in lists for phrase in phrases}
        self._synonyms |= _inverted(file.get("synonyms", {}))
        self._keywords |= _inverted(file.get("keywords", {}))
        self._hints |= _inverted(file.get("hints", {}))
        long_forms = _inverted(file.get("abbreviations", {}))
        self._abbreviations |= {short: key_of(long) for short, long in long_forms.items()}
        self._modifiers.update(map(key_of, file.get("modifiers", ())))
        self._sentence_words.update(map(str.lower, file.get("sentence_words", ())))
        self._synoptic_words.update(key_of(" ".join(file.get("synoptic_words", ()))))
        self._ordinary_words.update(key_of(" ".join(file.get("ordinary_words", ()))))
        self._loinc |= {key_of(name): code for name, code in file.get("loinc", {}).items()}

    def _curated_entry(self, decision: Decision) -> Entry:
        if decision.keep is False:
            return Entry(Kind.REJECTED)
        known = self._classify(decision.heading, key_of(decision.heading))
        category = decision.category or known.category
        if not decision.keep and not decision.level:
            return known._replace(category=category)
        kind = {TITLE: Kind.TITLE, SUBTITLE: Kind.SUBTITLE}.get(decision.level or 0, known.kind)
        kind = Kind.UNLISTED if kind in (Kind.FIELD, Kind.PROSE, Kind.REJECTED) else kind
        return Entry(kind, category, listed=True, kept=True, level=decision.level)

    def _look_up(self, phrase: str) -> Entry:
        key = key_of(phrase)
        entry = self._curated.get(key) or self._classify(phrase, key)
        return self._with_category(entry, key, entry.category) if entry.category else entry

    def _with_category(self, entry: Entry, key: Key, category: str | None) -> Entry:
        code = category and (self._loinc.get(key) or self._loinc.get(key_of(category)))
        return entry._replace(category=category, loinc=code)

    def _categorise(self, heading: str) -> tuple[Entry, bool]:
        """A heading's entry, with the category that it is most like, and whether that is sure."""
        entry, key = self.look_up_misread(heading), key_of(heading)
        is_title = entry.kind is Kind.TITLE and bool(entry.category)
        if key in self._curated_categories or (is_title and key in self._entries):
            return entry, True
        if entry.kind is Kind.REJECTED or len(key) > 2 * _MAX_WORDS:
            return entry, False
        spelt_out = key_of(_RUN_TOGETHER.sub(" ", _DOT_IN_INITIALS.sub("", heading)))
        category, certain = self._likeness(spelt_out)
        # A synonym outranks a title with a modifier: "Prior Procedures" are not the procedure.
        if is_title and not (certain and category != entry.category and self.is_title(heading)):
            return entry, True
        if entry.kind is Kind.SUBTITLE and not certain:  # a body system, where it is a title
            category = category or "physical_exam"
        certain &= entry.kind not in (Kind.SUBTITLE, Kind.SYNOPTIC)
        return self._with_category(entry, key, category), certain

    @functools.cached_property
    def _likeness(self) -> Likeness:
        titles = [(key, entry.category) for key, entry in self._entries.items() if entry.category]
        return Likeness(
            [*self._synonyms.items(), *titles],
            [self._keywords, self._hints],
            self._abbreviations,
            modifiers={word for key in self._modifiers for word in key},
            ordinary_words=self._ordinary_words,
        )

    def is_title(self, phrase: str) -> bool:
        return self.look_up(phrase).kind is Kind.TITLE

    def _look_up_misread(self, phrase: str) -> Entry:
        """`look_up`, allowing each long word one wrong letter if that makes the phrase known."""
        entry = self.look_up(phrase)
        if entry.listed or entry.kind not in (Kind.UNLISTED, Kind.SYNOPTIC):
            return entry
        words = phrase.lower().split()
        if (right := list(map(self._correct, words))) == words:
            return entry
        corrected = self.look_up(" ".join(right))
        return corrected if corrected.listed or corrected.kind is Kind.SYNOPTIC else entry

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
    decisions = () if curation is None else read_curation(Path(curation))
    return Vocabulary({} if additions is None else read_additions(Path(additions)), decisions)


@functools.cache
def _standard() -> Vocabulary:
    return Vocabulary({})
