"""The built-in tagger's input: words and layout as rows of embedding tables.

Many texts are joined and described at once, with NumPy and no Python loop over their words.
"""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from histonote.notes.tagger.words import GAP_SIZES, describe

Indices = NDArray[np.int64]

_PHRASE_WORDS, _LINE_WORDS = 12, 15
# Many words share each hash, so the model holds no word of its training notes.
_WORD_SIZES = {
    "word": 16384,
    "prefix": 2048,
    "suffix": 1024,
    "case and length": 48,
    "phrase length": 2 * (_PHRASE_WORDS + 1),
    "words left in the phrase": 2 * (_PHRASE_WORDS + 1),
    "line length and place": 4 * (_LINE_WORDS + 1),
}
_WIDTHS = (0, 1, 2, 3, 4, 4, 5, 5, 5, 5, 6)
_GAP_SIZES = (*GAP_SIZES[1:-1], 4 * (_WIDTHS[-1] + 1))
FIRST_WORD_ROWS = np.cumsum([0, *_WORD_SIZES.values()])
"""Where each feature's rows begin in the table, and then the number of rows."""
FIRST_GAP_ROWS = np.cumsum([0, *_GAP_SIZES])

CONTEXT_WORDS = 7
"""How far the network sees to each side. As many filler words keep two joined texts apart."""
_FILLER = "\n\n" + "\N{LATIN LETTER ALVEOLAR CLICK}\n\n" * CONTEXT_WORDS
_LOWER, _UPPER, _DIGIT = 1, 2, 4
_BASE = 0x9E3779B97F4A7C15


class Features(NamedTuple):
    """Of the words that could be in a heading or beside one, which is about half of them."""

    word_rows: Indices
    """(words, features)"""
    gap_rows: Indices
    """(distinct gaps, features). A gap is what stands between two words."""
    gap_before: Indices
    gap_after: Indices
    """For each word, an index into `gap_rows`."""
    text: Indices
    """The number of each word's text, or -1 for a filler."""
    starts: Indices
    ends: Indices
    """Offsets into that text."""
    position: Indices
    """The word's number, counting the skipped words too."""
    must_end: NDArray[np.bool_]
    """No heading goes on past this word: a colon, a blank line or a skipped word follows."""
    capitals: NDArray[np.bool_]


def features(texts: Sequence[str]) -> Features:
    joined = _FILLER + _FILLER.join(texts) + _FILLER
    codes = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), np.uint32)
    class_of, folded = _characters()
    classes = class_of.take(codes, mode="clip")
    in_word = classes > 0
    edges = np.flatnonzero(in_word[1:] != in_word[:-1]) + 1
    starts, ends = edges[::2], edges[1::2]
    hashes = _Hashes(folded.take(codes, mode="clip"))
    gaps, gap_of = _gaps(joined, codes, hashes, np.append(0, ends), np.append(starts, len(codes)))
    breaks, pauses = gaps[gap_of, 0], gaps[gap_of, 1]

    number = np.arange(len(starts))
    first, after = _run_bounds(pauses)
    colon = pauses[after] == 2
    near = (after - first < 10) | (number - first < 4) | (after - number <= 1 + 11 * colon)
    line_first, line_after = _run_bounds(breaks)
    near |= (line_after - line_first < 13) & (after == line_after) & (classes[starts[first]] > 1)
    kept = np.flatnonzero(near | (classes[starts] == _UPPER))

    # Which of lower case, upper case and digits the word has, and whether it starts with a capital.
    shapes = np.bitwise_or.reduceat(classes, starts)[kept].astype(np.int64)
    start, end = starts[kept], ends[kept]
    lengths = np.searchsorted([2, 3, 5], end - start, side="right")
    case = np.where(shapes == _LOWER | _UPPER, 3 + 5 * (classes[start] == _UPPER), shapes)
    by_colon = (_PHRASE_WORDS + 1) * colon[kept]
    skips = np.diff(kept, prepend=-1, append=len(starts)) > 1
    place = 2 * skips[:-1] + (first == line_first)[kept]
    columns = [
        hashes(start, end) % _WORD_SIZES["word"],
        hashes(start, np.minimum(end, start + 4)) % _WORD_SIZES["prefix"],
        hashes(np.maximum(start, end - 3), end) % _WORD_SIZES["suffix"],
        4 * case + lengths,
        np.minimum((after - first)[kept], _PHRASE_WORDS) + by_colon,
        np.minimum(after[kept] - kept, _PHRASE_WORDS) + by_colon,
        4 * np.minimum((line_after - line_first)[kept], _LINE_WORDS) + place,
    ]
    sizes = np.array([len(text) for text in texts])
    offsets = np.cumsum(sizes + len(_FILLER)) - sizes
    text = np.searchsorted(offsets, start, side="right") - 1
    offset = offsets[text]
    return Features(
        np.column_stack(columns) + FIRST_WORD_ROWS[:-1],
        gaps[:, 2:] + FIRST_GAP_ROWS[:-1],
        gap_of[kept],
        gap_of[kept + 1],
        text=np.where(start - offset < sizes[text], text, -1),
        starts=start - offset,
        ends=end - offset,
        position=kept,
        must_end=skips[1:] | (pauses[kept + 1] == 2) | (breaks[kept + 1] == 2),
        capitals=(shapes & _LOWER) == 0,
    )


@functools.cache
def _characters() -> tuple[NDArray[np.uint8], NDArray[np.uint16]]:
    """For each character of the basic plane: its class, and its form in lower case."""
    codes = np.arange(1 << 16, dtype=np.uint32)
    letters = codes.view("U1")
    upper, digit = np.strings.isupper(letters), np.strings.isdigit(letters)
    classes = np.strings.isalnum(letters) * np.select([digit, upper], [_DIGIT, _UPPER], _LOWER)
    classes[0x300:0x370] = _LOWER  # combining accents
    folded = np.where(digit, ord("0"), codes)
    folded[upper] = [ord(letter.lower()[0]) for letter in letters[upper].tolist()]
    return classes.astype(np.uint8), folded.astype(np.uint16)


class _Hashes:
    """Polynomial hashes of any stretches of a text, from one running sum."""

    def __init__(self, codes: NDArray[np.uint16]) -> None:
        powers, self._inverses = _powers(max(17, len(codes).bit_length()))
        self._sums = np.zeros(len(codes) + 1, np.uint64)
        np.cumsum(powers[: len(codes)] * codes, out=self._sums[1:])

    def __call__(self, starts: Indices, ends: Indices) -> Indices:
        exact = (self._sums[ends] - self._sums[starts]) * self._inverses[starts]
        mixed = (exact ^ (exact >> np.uint64(29))) * np.uint64(_BASE)
        return np.asarray(mixed >> np.uint64(16), np.int64)


@functools.lru_cache(maxsize=1)
def _powers(bits: int) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """The powers of the base and of its inverse, modulo 2**64."""
    base, inverse = (np.full(1 << bits, pow(_BASE, n, 1 << 64), np.uint64) for n in (1, -1))
    return base.cumprod(), inverse.cumprod()


def _gaps(
    text: str, codes: NDArray[np.uint32], hashes: _Hashes, starts: Indices, ends: Indices
) -> tuple[Indices, Indices]:
    """Describe each distinct gap once. Return those descriptions, and each gap's index in them."""
    others = np.flatnonzero((ends - starts > 1) | (codes[starts] != ord(" ")))
    starts, ends = starts[others], ends[others]
    _, firsts, inverse = np.unique(hashes(starts, ends), return_index=True, return_inverse=True)
    distinct = map(slice, starts[firsts].tolist(), ends[firsts].tolist())
    described = b"".join(map(_gap, [" ", *map(text.__getitem__, distinct)]))
    index = np.zeros(others[-1] + 1, np.int64)
    index[others] = inverse + 1
    return np.frombuffer(described, np.int64).reshape(len(firsts) + 1, -1), index


@functools.lru_cache(maxsize=1 << 13)
def _gap(gap: str) -> bytes:
    """As bytes, which join into an array many times faster than tuples do."""
    found = describe(gap)
    lines = (gap + "x").splitlines()
    spaces = max(map(len, re.findall("[ \xa0]*", lines[-1][-80:])))
    width = 4 * _WIDTHS[min(spaces, len(_WIDTHS) - 1)] + min(len(lines) - 1, 3)
    return np.array([found.breaks, found.pause, *found[1:-1], width], np.int64).tobytes()


def _run_bounds(cuts: Indices) -> tuple[Indices, Indices]:
    """For each word, the first word of its run between `cuts`, and the first of the next run."""
    edges = np.flatnonzero(cuts)
    lengths = edges[1:] - edges[:-1]
    return edges[:-1].repeat(lengths), edges[1:].repeat(lengths)
