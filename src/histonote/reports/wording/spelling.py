"""From a text to its words and marks, each in the spelling that the vocabulary has for it."""

import re
import unicodedata
from collections.abc import Collection

TICKED, UNTICKED = "\N{BALLOT BOX WITH X}", "\N{BALLOT BOX}"
STOP, LINE = ".", "\n"

# Every repeat is bounded, or stops at a character that no later part can use, so time is linear.
PIECE = re.compile(
    r"""(?!\ )(
      \d{1,3}[.,]\d{1,2}(?!\d) | [^\W_]+                 # a number or a word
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
# Shorter words have too many real neighbours to be mended by one edit, and by two.
_MENDABLE_LETTERS, _LONG_LETTERS = 8, 13
_MAX_LETTERS, _MAX_CACHED = 40, 50_000


def plain(piece: str) -> str:
    """A word in small letters without accents, or the one form of its kind of mark."""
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
        self, known: Collection[str], mendable: Collection[str], harmless: Collection[str]
    ) -> None:
        """The `harmless` words can be dropped where they are glued to a `mendable` one."""
        self._known, self._harmless = frozenset(known), tuple(harmless)
        self._mendable = frozenset(word for word in mendable if len(word) > 4)
        self._long = sorted(word for word in mendable if len(word) >= _LONG_LETTERS)
        self._by_shape = {_shape(word): word for word in sorted(known) if len(word) > 3}
        self._by_omission: dict[str, list[str]] = {}
        for word in sorted(mendable):
            if len(word) >= _MENDABLE_LETTERS:
                for shorter in _omissions(_shape(word), 1 + (len(word) >= _LONG_LETTERS)):
                    self._by_omission.setdefault(shorter, []).append(word)

    def __missing__(self, piece: str) -> str:
        word = plain(piece)
        if len(piece) > _MAX_LETTERS:
            return word
        if len(self) > _MAX_CACHED:
            self.clear()
        if word not in self._known and word[0].isalnum() and not word.isdigit():
            word = self._mended(word)
        self[piece] = word
        return word

    def _mended(self, word: str) -> str:
        shape = _shape(word)
        if shape in self._by_shape:
            return self._by_shape[shape]
        if len(bare := word.rstrip("0123456789")) > 1 and bare in self._known:  # "FS1"
            return bare
        for shorter in _omissions(shape, 1 + (len(shape) >= _LONG_LETTERS)):
            for known in self._by_omission.get(shorter, ()):
                if _is_slip(shape, _shape(known)):
                    return known
        return self._cut_or_glued(word) if len(word) > _MENDABLE_LETTERS + 2 else word

    def _cut_or_glued(self, word: str) -> str:
        """A long word that has lost its end, or its space from a harmless word."""
        for harmless in self._harmless:
            for rest in (word.removeprefix(harmless), word.removesuffix(harmless)):
                if rest in self._mendable:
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


def _is_slip(seen: str, known: str) -> bool:
    """Whether two words that share an omission differ by one edit, or are long enough for two."""
    if len(seen) != len(known) or len(known) >= _LONG_LETTERS:
        return True
    differing = [index for index in range(len(seen)) if seen[index] != known[index]]
    swapped = sorted(seen) == sorted(known) and differing[-1] - differing[0] == 1
    return swapped or len(differing) == 1
