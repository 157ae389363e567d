"""A scheme's terms and the English cues, joined into one index of phrases."""

import dataclasses
import functools
import itertools
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import resources
from typing import Any

from histonote.reports.spelling import LINE, PIECE, STOP, TICKED, UNTICKED, Speller, plain
from histonote.terms import Finding, Terms, spell_out

Phrase = tuple[str, ...]

ENGLISH: dict[str, Any] = tomllib.loads(
    resources.files("histonote.reports").joinpath("english.toml").read_text("utf-8")
)
_MARKS = {"-": "dash", "(": "open", ")": "close", TICKED: "box", UNTICKED: "box"}
_FAMILIES = {
    **dict.fromkeys(("mixed", "tumour", "untyped"), "malignant"),
    **{role: role for role in ("benign", "doubt", "pattern")},
}
_plain = functools.lru_cache(maxsize=4096)(plain)


@dataclass(slots=True)
class Entry:
    """What a phrase means, and the longer phrases that start with it."""

    kinds: frozenset[str] = frozenset()
    """The lists that it is in. Empty where it is only the start of longer phrases."""
    before: str = ""
    after: str = ""
    """The rule that it gives to a mention, as a cue before or after it."""
    finding: Finding | None = None
    longer: dict[str, "Entry"] = dataclasses.field(default_factory=dict)


def phrases(terms: Iterable[str]) -> Iterator[Phrase]:
    for term in terms:
        for phrase in spell_out(term):
            words = map(_plain, PIECE.findall(phrase))
            yield tuple(word for word in words if word not in (STOP, LINE))


class Lexicon:
    def __init__(self, terms: Terms) -> None:
        self.root = Entry()
        self.known: set[str] = set()
        self.pairs: set[tuple[str, str]] = set()
        """Neighbours within a phrase, which a line's end does not part."""
        self._phrases: dict[str, list[Phrase]] = defaultdict(list)
        self._add_terms(terms)
        self._add_english()

        headings = ENGLISH["headings"]
        telling = set(itertools.chain(*headings["sections"].values()))
        self.known.update(telling, headings["fillers"])
        self.known.update(*phrases(itertools.chain(*headings["openers"].values())))
        naming = self._words("mixed", "tumour", "untyped", "pattern")
        self.speller = Speller(self.known, {*naming, *telling, *ENGLISH["spelling"]["mendable"]})
        # Words that a hyphen, a space or a line's end may have broken, and how they begin.
        self.whole = frozenset(word for word in self.known if len(word) > 4 and word.isalpha())
        worth = self.whole & (naming | telling | self._words("cue", "plain", "predominant", "noun"))
        beginnings = {word[:length] for word in worth for length in range(2, len(word))}
        self.beginnings = frozenset(
            beginnings - self._words("link", "definite", "copula", "filler")
        )

        # A sentence without one of these words has no phrase of those kinds.
        self.types = self._keys("mixed", "tumour", "pattern", "others", "other_organ")
        self.verdicts = self._keys("mixed", "tumour", "untyped", "benign")
        self.decisive = self.types | self._keys("metastatic")
        self.findings = self.decisive | self.verdicts | self._keys("doubt")
        self.procedures = self._keys("procedure")
        self.outposts = self._keys("outpost")

    def _add_terms(self, terms: Terms) -> None:
        for finding in terms.findings:
            family = _FAMILIES[finding.role]
            for kind, listed in (("term", finding.words), ("qualifier", finding.qualifiers)):
                for phrase in phrases(listed):
                    self._phrases[finding.role].append(phrase)
                    self.pairs.update(itertools.pairwise(phrase))
                    self._add(phrase, kind, family).finding = finding
                    for glued in _glued(phrase) if family == "malignant" else ():
                        self._add(glued, kind, family).finding = finding
                        self._phrases[f"glued {finding.role}"].append(glued)
        lists = {"organ": terms.organ, "spread": terms.spread, "other_organ": terms.other_organs}
        self._add_lists({**lists, "procedure": terms.procedures, "plain": terms.ignore})

    def _add_english(self) -> None:
        for mark, kind in _MARKS.items():
            self._add((mark,), kind)
        self._add(("(", "-", ")"), "cue").after = "negated"
        self._add_lists(ENGLISH["words"])
        for side in ("before", "after"):
            for rule, listed in ENGLISH[side].items():
                for phrase in phrases(listed):
                    setattr(self._add(phrase, "cue"), side, rule)
                    self._phrases["cue"].append(phrase)
                    self.pairs.update(itertools.pairwise(phrase))

    def _add_lists(self, lists: dict[str, Iterable[str]]) -> None:
        for kind, listed in lists.items():
            for phrase in phrases(listed):
                self._add(phrase, kind)
                self._phrases[kind].append(phrase)

    def _add(self, phrase: Phrase, *kinds: str) -> Entry:
        entry = self.root
        for word in phrase:
            entry = entry.longer.get(word) or entry.longer.setdefault(word, Entry())
        entry.kinds = entry.kinds.union(kinds)
        self.known.update(phrase)
        return entry

    def _words(self, *kinds: str) -> set[str]:
        return {word for kind in kinds for phrase in self._phrases[kind] for word in phrase}

    def _keys(self, *kinds: str) -> frozenset[str]:
        """One word of each phrase: the longest that says little by itself, so it is rare alone."""
        lists = (self._phrases[name] for kind in kinds for name in (kind, f"glued {kind}"))
        return frozenset(
            max(phrase, key=self._rarity) for phrase in itertools.chain(*lists) if phrase
        )

    def _rarity(self, word: str) -> tuple[bool, int]:
        entry = self.root.longer.get(word)
        common = entry is not None and bool(entry.kinds) and "qualifier" not in entry.kinds
        return not common and word not in _COMMON, len(word)


_COMMON = frozenset(ENGLISH["spelling"]["common"])


def _glued(phrase: Phrase) -> Iterator[Phrase]:
    """A short phrase with one space lost, and with all of them."""
    if len(phrase) in (2, 3):
        yield ("".join(phrase[:2]), *phrase[2:])
    if len(phrase) == 3:
        yield from ((phrase[0], phrase[1] + phrase[2]), ("".join(phrase),))


@functools.lru_cache(maxsize=4)
def lexicon_for(terms: Terms) -> Lexicon:
    return Lexicon(terms)
