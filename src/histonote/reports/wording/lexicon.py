"""A scheme's terms and the English cues, joined into one index of phrases."""

import dataclasses
import functools
import itertools
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib import resources
from typing import Any

from histonote.reports.wording.spelling import LINE, PIECE, STOP, TICKED, UNTICKED, Speller, plain
from histonote.terms import Finding, Terms, spell_out

Phrase = tuple[str, ...]

ENGLISH: dict[str, Any] = tomllib.loads(
    resources.files("histonote.reports").joinpath("english.toml").read_text("utf-8")
)
_MARKS = {"-": "dash", "(": "open", ")": "close", TICKED: "box", UNTICKED: "box"}
_plain = functools.lru_cache(maxsize=4096)(plain)


@dataclass(slots=True)
class Meaning:
    """What a phrase means, and the longer phrases that start with it."""

    kinds: frozenset[str] = frozenset()
    """The lists that it is in. Empty where it is only the start of longer phrases."""
    before: str = ""
    after: str = ""
    """The rule that it gives to a mention, as a cue before or after it."""
    finding: Finding | None = None
    longer: dict[str, "Meaning"] = dataclasses.field(default_factory=dict)


def phrases(terms: Iterable[str]) -> Iterator[Phrase]:
    for term in terms:
        for phrase in spell_out(term):
            words = map(_plain, PIECE.findall(phrase))
            yield tuple(word for word in words if word not in (STOP, LINE))


class Lexicon:
    """`root` is a tree with a word on each branch. The other members serve to mend words."""

    def __init__(self, terms: Terms) -> None:
        self.root = Meaning()
        self.known: set[str] = set()
        self.pairs: set[tuple[str, str]] = set()
        """Neighbours within a phrase, which a line's end does not part."""
        self.joints: set[tuple[str, str]] = set()
        """Those within a term, which a dash does not part if the first word means nothing alone."""
        self.glued: set[str] = set()
        """The known words that are several words with no space between."""
        self.openings: dict[Phrase, set[str]] = defaultdict(set)
        """The long words that start a tumour's name, by its two other words."""
        self._phrases: dict[str, list[Phrase]] = defaultdict(list)
        mendable = self._add_terms(terms)
        self._add_english()

        headings = ENGLISH["headings"]
        telling = set(itertools.chain(*headings["sections"].values()))
        self.known.update(telling, headings["fillers"])
        self.known.update(*phrases(itertools.chain(*headings["openers"].values())))
        spelling = ENGLISH["spelling"]
        mended = {*mendable, *telling, *spelling["mendable"]}
        self.speller = Speller(self.known, mended, spelling["harmless"])
        self.whole = frozenset(word for word in self.known if len(word) > 4 and word.isalpha())
        """Words that a hyphen, a space or a line's end may have broken."""
        self.beginnings = self._beginnings(mendable | telling)
        self.second_words = frozenset(rest[0] for rest in self.openings)
        self.repairable = self.beginnings | self.second_words | {"-"}
        """The words at which `Repairs` has something to check."""
        self._first_words: dict[frozenset[str], frozenset[str]] = {}

    def _beginnings(self, named: set[str]) -> frozenset[str]:
        """How the broken words begin that are worth joining, unless that is a small word."""
        worth = self.whole & (named | self._words("cue", "plain", "predominant", "noun"))
        beginnings = {word[:length] for word in worth for length in range(2, len(word))}
        return frozenset(beginnings - self._words("link", "definite", "copula", "filler"))

    def first_words(self, kinds: frozenset[str]) -> frozenset[str]:
        """Those with which a phrase of one of `kinds` can start."""
        if kinds not in self._first_words:
            listed = itertools.chain.from_iterable(self._phrases[kind] for kind in kinds)
            self._first_words[kinds] = frozenset(phrase[0] for phrase in listed if phrase)
        return self._first_words[kinds]

    def _add_terms(self, terms: Terms) -> set[str]:
        """Returns the words of tumours and patterns, whose misspellings are worth mending."""
        mendable: set[str] = set()
        for finding in terms.findings:
            malignant = finding.role in ("mixed", "tumour", "untyped")
            kinds = (finding.role, "malignant") if malignant else (finding.role,)
            for kind, listed in (("term", finding.words), ("qualifier", finding.qualifiers)):
                for phrase in phrases(listed):
                    self.pairs.update(itertools.pairwise(phrase))
                    if malignant and len(phrase) == 3 and len(phrase[0]) > 7:
                        self.openings[phrase[1:]].add(phrase[0])
                    mendable.update(phrase if malignant or finding.role == "pattern" else ())
                    self.joints.update(itertools.pairwise(phrase))
                    for spelling in (phrase, *(_glued(phrase) if malignant else ())):
                        self.glued.update(set(spelling).difference(phrase))
                        self._add(spelling, kind, *kinds).finding = finding
        lists = {"organ": terms.organ, "spread": terms.spread, "other_organ": terms.other_organs}
        self._add_lists({**lists, "procedure": terms.procedures, "plain": terms.ignore})
        return mendable

    def _add_english(self) -> None:
        for mark, kind in _MARKS.items():
            self._add((mark,), kind)
        self._add(("(", "-", ")"), "cue").after = "negated"
        self._add_lists(ENGLISH["words"])
        for side in ("before", "after"):
            for rule, listed in ENGLISH[side].items():
                for phrase in phrases(listed):
                    setattr(self._add(phrase, "cue"), side, rule)
                    self.pairs.update(itertools.pairwise(phrase))

    def _add_lists(self, lists: Mapping[str, Iterable[str]]) -> None:
        for kind, listed in lists.items():
            for phrase in phrases(listed):
                self._add(phrase, kind)

    def _add(self, phrase: Phrase, *kinds: str) -> Meaning:
        meaning = self.root
        for word in phrase:
            meaning = meaning.longer.get(word) or meaning.longer.setdefault(word, Meaning())
        meaning.kinds = meaning.kinds.union(kinds)
        self.known.update(phrase)
        for kind in kinds:
            self._phrases[kind].append(phrase)
        return meaning

    def _words(self, *kinds: str) -> set[str]:
        return {word for kind in kinds for phrase in self._phrases[kind] for word in phrase}


def _glued(phrase: Phrase) -> Iterator[Phrase]:
    """A short phrase with one space lost, and with all of them."""
    if len(phrase) in (2, 3):
        yield ("".join(phrase[:2]), *phrase[2:])
    if len(phrase) == 3:
        yield from ((phrase[0], phrase[1] + phrase[2]), ("".join(phrase),))


@functools.lru_cache(maxsize=4)
def lexicon_for(terms: Terms) -> Lexicon:
    return Lexicon(terms)
