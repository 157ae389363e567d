"""A scheme's terms and the English cues, joined into one index of phrases."""

import dataclasses
import functools
import itertools
import re
import tomllib
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib import resources
from typing import Any

from histonote.reports.kinds import Kind, Rule
from histonote.scheme import Finding, Terms, spell_out

TICKED, UNTICKED = "\N{BALLOT BOX WITH X}", "\N{BALLOT BOX}"
STOP, LINE = ".", "\n"

# Every repeat is bounded, or stops at a character that no later part can use, so time is linear.
PIECE = re.compile(
    r"""(?!\ )(
      \d{1,3}(?:[.,]\d{1,2}(?!\d)|(?=[xX]\d)) | (?<=\d)[xX](?=\d) | [^\W_]+  # a number or a word
    | (?<![^\s(])\.\d{1,2}(?=\ ?[cm]m)                   # a length below 1, as in ".7 cm"
    | -?[.\n\r\f][\s.]*                                  # the end of a sentence or a line
    | \[[ _]{0,3}[xX✓✔*+]?[ _]{0,3}\] | \(\ {0,2}[xX✓✔\ ]\ {0,2}\) | _{1,9}[xX]_+ | __+  # a box
    | [^\w\s"“”*'\u2019\u00ad\u200b-\u200d\u2010\u2011\ufeff\u0300-\u036f-] | ['\u2019](?=[stST]\b)
    | (?<![^\W_])-+ | -+(?![^\W_])                       # a dash, but no hyphen within a word
    )""",
    re.VERBOSE,
)
_MARKS = {
    **dict.fromkeys("☑☒✓✔✗✘■●◉", TICKED),
    **dict.fromkeys("☐□○◯❑", UNTICKED),
    **dict.fromkeys("\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}•·|", "-"),
    **{"[": "(", "]": ")", "\N{RIGHT SINGLE QUOTATION MARK}": "'"},
}
_LOOKALIKES = str.maketrans("1i05", "llos")
# Shorter words have too many real neighbours to be corrected by one edit, or by two.
_CORRECTABLE_LETTERS, _LONG_LETTERS = 8, 13
_MAX_LETTERS, _MAX_CACHED = 40, 50_000


def plain(piece: str) -> str:
    """A word in small letters without accents, or the one form of its kind of mark."""
    if piece[0] == "." and piece[-1].isdigit():
        return "0" + piece
    if piece[0].isalnum():
        if piece.isascii():
            return piece.lower()
        letters = unicodedata.normalize("NFKD", piece.lower())
        return "".join(char for char in letters if not unicodedata.combining(char)) or piece
    if piece.count(".") > 2 and "\n" not in piece:  # dots that lead to a form's answer
        return "-"
    if piece.lstrip("-")[:1] in (".", "\n", "\r", "\f"):
        return STOP if "." in piece else LINE
    if piece[0] == "-":
        return "-"
    if len(piece) > 1:
        return TICKED if piece.strip("[]()_ ") else UNTICKED
    return _MARKS.get(piece) or unicodedata.normalize("NFKC", piece)


class Speller(dict[str, str]):
    """`speller[piece]` is the known word that `piece` was meant to be, or else `plain(piece)`."""

    def __init__(
        self, known: Collection[str], correctable: Collection[str], droppable: Collection[str]
    ) -> None:
        """The `droppable` words can be dropped where they are glued to a `correctable` one."""
        self._known, self._droppable = frozenset(known), tuple(droppable)
        self._correctable = frozenset(word for word in correctable if len(word) > 4)
        self._long = sorted(word for word in correctable if len(word) >= _LONG_LETTERS)
        self._by_shape = {_shape(word): word for word in sorted(known) if len(word) > 3}
        self._by_omission: dict[str, list[str]] = {}
        for word in sorted(correctable):
            if len(word) >= _CORRECTABLE_LETTERS:
                for shorter in _omissions(_shape(word), 1 + (len(word) >= _LONG_LETTERS)):
                    self._by_omission.setdefault(shorter, []).append(word)

    def __missing__(self, piece: str) -> str:
        word = plain(piece)
        if len(piece) > _MAX_LETTERS:
            return word
        if len(self) > _MAX_CACHED:
            self.clear()
        if word not in self._known and word[0].isalnum() and not word.isdigit():
            word = self._corrected(word)
        self[piece] = word
        return word

    def _corrected(self, word: str) -> str:
        shape = _shape(word)
        if shape in self._by_shape:
            return self._by_shape[shape]
        if len(bare := word.rstrip("0123456789")) > 1 and bare in self._known:  # "FS1"
            return bare
        for shorter in _omissions(shape, 1 + (len(shape) >= _LONG_LETTERS)):
            for known in self._by_omission.get(shorter, ()):
                if _is_typo(shape, _shape(known)):
                    return known
        return self._cut_or_glued(word) if len(word) > _CORRECTABLE_LETTERS + 2 else word

    def _cut_or_glued(self, word: str) -> str:
        """A long word that has lost its end, or its space from a droppable word."""
        for droppable in self._droppable:
            for rest in (word.removeprefix(droppable), word.removesuffix(droppable)):
                if rest in self._correctable:
                    return rest
        return next((known for known in self._long if known.startswith(word)), word)


def _shape(word: str) -> str:
    """What a scanner sees: "rn" is "m", "1" and "i" are "l", and a last "c" is often "o"."""
    word = word.replace("rn", "m").replace("vv", "w").translate(_LOOKALIKES)
    return word[:-1] + "c" if word.endswith("lo") else word


def _omissions(word: str, most: int) -> list[str]:
    """The word with up to `most` letters left out, longest first."""
    found = last = [word]
    for _ in range(most):
        last = [each[:at] + each[at + 1 :] for each in last for at in range(len(each))]
        found = found + last
    return list(dict.fromkeys(found))


def _is_typo(seen: str, known: str) -> bool:
    """Whether two words that share an omission differ by one edit, or are long enough for two."""
    if len(seen) != len(known) or len(known) >= _LONG_LETTERS:
        return True
    differing = [index for index in range(len(seen)) if seen[index] != known[index]]
    swapped = sorted(seen) == sorted(known) and differing[-1] - differing[0] == 1
    return swapped or len(differing) == 1


Phrase = tuple[str, ...]

ENGLISH: dict[str, Any] = tomllib.loads(
    resources.files("histonote.reports").joinpath("english.toml").read_text("utf-8")
)
_MARK_KINDS = {
    "-": Kind.DASH,
    "(": Kind.OPEN,
    ")": Kind.CLOSE,
    TICKED: Kind.BOX,
    UNTICKED: Kind.BOX,
}
_plain = functools.lru_cache(maxsize=4096)(plain)


@dataclass(slots=True)
class Meaning:
    """What a phrase means, and the longer phrases that start with it."""

    kinds: frozenset[Kind] = frozenset()
    """The lists that it is in. Empty where it is only the start of longer phrases."""
    before: Rule | None = None
    after: Rule | None = None
    """The rule that it gives to a mention, as a cue before or after it."""
    finding: Finding | None = None
    longer: dict[str, "Meaning"] = dataclasses.field(default_factory=dict)


def phrases(terms: Iterable[str]) -> Iterator[Phrase]:
    for term in terms:
        for phrase in spell_out(term):
            words = map(_plain, PIECE.findall(phrase))
            yield tuple(word for word in words if word not in (STOP, LINE))


class Lexicon:
    """`root` is a tree with a word on each branch. The other members serve to correct words."""

    def __init__(self, terms: Terms) -> None:
        self.root = Meaning()
        self.known: set[str] = set()
        self.pairs: set[tuple[str, str]] = set()
        """Adjacent words of any phrase. A line break between them does not end the sentence."""
        self.term_pairs: set[tuple[str, str]] = set()
        """Adjacent words of a scheme's term. A dash between them may be a hyphen."""
        self.glued: set[str] = set()
        """The known words that are several words with no space between."""
        self.name_starts: dict[Phrase, set[str]] = defaultdict(set)
        """The first words of three-word tumour names, keyed by the other two words."""
        self._phrases: dict[Kind, list[Phrase]] = defaultdict(list)
        correctable = self._add_terms(terms)
        self._add_english()

        headings = ENGLISH["headings"]
        section_words = set(itertools.chain(*headings["sections"].values()))
        self.known.update(section_words, headings["fillers"])
        self.known.update(*phrases(itertools.chain(*headings["openers"].values())))
        spelling = ENGLISH["spelling"]
        mended = {*correctable, *section_words, *spelling["correctable"]}
        self.speller = Speller(self.known, mended, spelling["droppable"])
        self.joinable = frozenset(word for word in self.known if len(word) > 4 and word.isalpha())
        """Words that a hyphen, a space or a line's end may have broken."""
        self.beginnings = self._beginnings(correctable | section_words)
        self.second_words = frozenset(rest[0] for rest in self.name_starts)
        self.repairable = self.beginnings | self.second_words | {"-"}
        """The words at which `Repairs` has something to check."""
        self._first_words: dict[frozenset[Kind], frozenset[str]] = {}

    def _beginnings(self, named: set[str]) -> frozenset[str]:
        """The prefixes of the words that are worth rejoining, except words such as "in"."""
        worth = self.joinable & (
            named | self._words(Kind.CUE, Kind.IGNORED, Kind.PREDOMINANT, Kind.PATTERN_NOUN)
        )
        beginnings = {word[:length] for word in worth for length in range(2, len(word))}
        return frozenset(
            beginnings - self._words(Kind.PREPOSITION, Kind.DETERMINER, Kind.COPULA, Kind.FILLER)
        )

    def first_words(self, kinds: frozenset[Kind]) -> frozenset[str]:
        """The words with which a phrase of one of `kinds` can start."""
        if kinds not in self._first_words:
            listed = itertools.chain.from_iterable(self._phrases[kind] for kind in kinds)
            self._first_words[kinds] = frozenset(phrase[0] for phrase in listed if phrase)
        return self._first_words[kinds]

    def _add_terms(self, terms: Terms) -> set[str]:
        """Returns the words of tumours and patterns, whose misspellings are worth correcting."""
        correctable: set[str] = set()
        for finding in terms.findings:
            malignant = finding.role in ("mixed", "tumour", "untyped")
            kinds = (Kind(finding.role), Kind.MALIGNANT) if malignant else (Kind(finding.role),)
            for kind, listed in ((Kind.TERM, finding.words), (Kind.QUALIFIER, finding.qualifiers)):
                for phrase in phrases(listed):
                    self.pairs.update(itertools.pairwise(phrase))
                    if malignant and len(phrase) == 3 and len(phrase[0]) > 7:
                        self.name_starts[phrase[1:]].add(phrase[0])
                    correctable.update(phrase if malignant or finding.role == "pattern" else ())
                    self.term_pairs.update(itertools.pairwise(phrase))
                    for spelling in (phrase, *(_glued(phrase) if malignant else ())):
                        self.glued.update(set(spelling).difference(phrase))
                        self._add(spelling, kind, *kinds).finding = finding
        self._add_lists(
            {
                Kind.ORGAN: terms.organ,
                Kind.METASTATIC_SITE: terms.spread,
                Kind.OTHER_ORGAN: terms.other_organs,
                Kind.PROCEDURE: terms.procedures,
                Kind.IGNORED: terms.ignore,
            }
        )
        return correctable

    def _add_english(self) -> None:
        for mark, kind in _MARK_KINDS.items():
            self._add((mark,), kind)
        self._add(("(", "-", ")"), Kind.CUE).after = Rule.NEGATED
        self._add_lists(ENGLISH["words"])
        for side in ("before", "after"):
            for rule, listed in ENGLISH[side].items():
                for phrase in phrases(listed):
                    setattr(self._add(phrase, Kind.CUE), side, Rule(rule))
                    self.pairs.update(itertools.pairwise(phrase))

    def _add_lists(self, lists: Mapping[str, Iterable[str]]) -> None:
        for kind, listed in lists.items():
            for phrase in phrases(listed):
                self._add(phrase, Kind(kind))

    def _add(self, phrase: Phrase, *kinds: Kind) -> Meaning:
        meaning = self.root
        for word in phrase:
            meaning = meaning.longer.get(word) or meaning.longer.setdefault(word, Meaning())
        meaning.kinds = meaning.kinds.union(kinds)
        self.known.update(phrase)
        for kind in kinds:
            self._phrases[kind].append(phrase)
        return meaning

    def _words(self, *kinds: Kind) -> set[str]:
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
