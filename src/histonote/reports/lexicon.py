"""A scheme's terms and the English cues, joined into one index of phrases."""

import dataclasses
import functools
import itertools
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import resources
from typing import Any

from histonote.reports.spelling import PIECE, TICKED, UNTICKED, Speller, plain
from histonote.terms import Finding, Terms, spell_out

Phrase = tuple[str, ...]

ENGLISH: dict[str, Any] = tomllib.loads(
    resources.files("histonote.reports").joinpath("english.toml").read_text("utf-8")
)
_MARKS = {"-": "dash", "(": "open", ")": "close", TICKED: "box", UNTICKED: "box"}
_PLACES = ("organ", "spread", "other_organ", "outpost", "procedure")


@dataclass(slots=True)
class Entry:
    """What a phrase means, and the longer phrases that start with it."""

    kinds: frozenset[str] = frozenset()
    """The lists of `[words]` and `[terms]` that it is in."""
    before: str = ""
    after: str = ""
    """The rule that it gives to a mention, as a cue before or after it."""
    finding: Finding | None = None
    listed: bool = False
    longer: dict[str, "Entry"] = dataclasses.field(default_factory=dict)


def phrases(terms: Iterable[str]) -> Iterator[Phrase]:
    for term in terms:
        for phrase in spell_out(term):
            yield tuple(map(plain, PIECE.findall(phrase)))


def _glued(phrase: Phrase) -> Iterator[Phrase]:
    """A short phrase with one space lost, and with all of them."""
    if len(phrase) in (2, 3):
        yield ("".join(phrase[:2]), *phrase[2:])
    if len(phrase) == 3:
        yield from ((phrase[0], phrase[1] + phrase[2]), ("".join(phrase),))


class Lexicon:
    def __init__(self, terms: Terms) -> None:
        self.root = Entry()
        self.pairs: set[tuple[str, str]] = set()
        """Neighbours within a phrase, which a line's end does not part."""
        self.triggers: set[str] = set()
        """A sentence with none of these words names no finding and no specimen."""
        self.verdicts: set[str] = set()
        """The last word of each term for a diagnosis."""
        self.known: set[str] = set()
        mendable = self._add_terms(terms) | self._add_english()
        self.speller = Speller(self.known, mendable)
        self.whole = frozenset(word for word in self.known if len(word) > 4 and word.isalpha())
        self.beginnings = frozenset(
            word[:length] for word in self.whole for length in range(2, len(word))
        )
        """Of words that a hyphen, a space or a line's end may have broken."""

    def _add_terms(self, terms: Terms) -> set[str]:
        """Returns the words whose misspellings are worth mending."""
        mendable: set[str] = set()
        for finding in terms.findings:
            for kind, listed in (("term", finding.words), ("qualifier", finding.qualifiers)):
                for phrase in phrases(listed):
                    self._add(phrase, kind).finding = finding
                    self.pairs.update(itertools.pairwise(phrase))
                    if finding.role not in ("pattern", "doubt"):
                        self.verdicts.add(phrase[-1])
                    if finding.role not in ("benign", "doubt"):
                        mendable.update(phrase)
                        for glued in _glued(phrase):
                            self._add(glued, kind).finding = finding
        places = (terms.organ, terms.spread, terms.other_organs, (), terms.procedures)
        for kind, listed in (*zip(_PLACES, places, strict=True), ("plain", terms.ignore)):
            for phrase in phrases(listed):
                self._add(phrase, kind)
        return mendable

    def _add_english(self) -> set[str]:
        for mark, kind in _MARKS.items():
            self._add((mark,), kind)
        for kind, listed in ENGLISH["words"].items():
            for phrase in phrases(listed):
                self._add(phrase, kind)
        for side in ("before", "after"):
            for rule, listed in ENGLISH[side].items():
                for phrase in phrases(listed):
                    setattr(self._add(phrase, "cue"), side, rule)
                    self.pairs.update(itertools.pairwise(phrase))
        headings = ENGLISH["headings"]
        telling = set(itertools.chain(*headings["sections"].values()))
        self.known.update(telling, headings["fillers"])
        for listed in headings["openers"].values():
            self.known.update(*phrases(listed))
        return telling | set(ENGLISH["spelling"]["mendable"])

    def _add(self, phrase: Phrase, kind: str) -> Entry:
        entry = self.root
        for word in phrase:
            entry = entry.longer.get(word) or entry.longer.setdefault(word, Entry())
        entry.listed = True
        entry.kinds |= {kind}
        self.known.update(phrase)
        if kind in ("term", "qualifier", "others", "metastatic", *_PLACES):
            self.triggers.add(max(phrase, key=len))
        return entry


@functools.lru_cache(maxsize=4)
def lexicon_for(terms: Terms) -> Lexicon:
    return Lexicon(terms)
