"""TocBERT's input and output: a note as word pieces in windows, and tags back to headings."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from histonote.notes.headings import SUBTITLE, TITLE, Span
from histonote.notes.tagger.words import GAP_SIZES, LETTER, describe, phrases

IGNORED = -100
LAYOUT_ROWS = 1 + 2 * GAP_SIZES.spacing + 3
"""Row 0 is for padding. The others: the space before a piece, the space after it, and its case."""

# BERT's tokenizer deletes control and zero-width characters, which glues two words together, makes
# a word unknown if an emoji touches it, and raises on a lone surrogate.
_INVISIBLE = re.compile(
    r"[\s\x00-\x1f\x7f-\x9f\xad\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\u2600-\u27bf"
    r"\ud800-\uf8ff\ufe00-\ufe0f\ufeff\ufffd\U0001f000-\U0001faff\U000e0000-\U000e01ef]"
)
_WITHIN_WORD = re.compile(LETTER * 2)


class Pieces(NamedTuple):
    ids: NDArray[np.int64]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    layout: NDArray[np.int64]
    """(pieces, 3): rows of the layout's embeddings."""
    edges: NDArray[np.int64]
    """Each word's first piece, then the number of pieces. A punctuation mark is a word too."""


def prepare_tokenizer(tokenizer: Tokenizer) -> Tokenizer:
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True  # "[SEP]" in a note is text
    return tokenizer


def cut(text: str, tokenizer: Tokenizer) -> Pieces:
    plain = _INVISIBLE.sub(" ", text)  # of the same length, so that offsets hold
    encoding = tokenizer.encode(plain, add_special_tokens=False)
    found = [
        (piece, end - len(plain[start:end].lstrip()), end)  # some pieces own the space before them
        for piece, (start, end) in zip(encoding.ids, encoding.offsets, strict=True)
        if plain[start:end].strip()
    ]
    ids, starts, ends = np.array(found, np.int64).reshape(-1, 3).T
    gaps = [text[end:start] for end, start in zip([0, *ends], [*starts, len(text)], strict=True)]
    gaps[0] = "\n\n" + gaps[0]
    gaps[-1] += "\n\n"
    spacing = np.array([describe(gap).spacing for gap in gaps]) + 1
    cases = [text[start].isupper() + text[start : end + 1].isupper() for _, start, end in found]
    layout = [spacing[:-1], spacing[1:] + GAP_SIZES.spacing, LAYOUT_ROWS - 1 - np.array(cases)]
    begins = [not _WITHIN_WORD.match(plain, start - 1) for start in starts[1:].tolist()]
    edges = np.flatnonzero([True, *begins, bool(found)])
    return Pieces(ids, starts, ends, np.column_stack(layout).astype(np.int64), edges)


def project(pieces: Pieces, headings: Iterable[Span], tags: str, masked: bool) -> NDArray[np.int64]:
    """Each piece takes the label of its word (section IV). `masked` hides the subtitles."""
    labels = np.zeros(len(pieces.ids), np.int64)
    for start, end, level in headings:
        first = np.searchsorted(pieces.ends, start, side="right")
        after = np.searchsorted(pieces.starts, end)
        labels[first:after] = IGNORED if masked and level == SUBTITLE else level
        if tags == "bio" and first < after and labels[first] != IGNORED:
            second_word = pieces.edges[np.searchsorted(pieces.edges, first + 1)]
            labels[first : min(after, second_word)] += 2
    return labels


def windows(pieces: Pieces, size: int, words: int | None, overlap: float = 0) -> Iterator[slice]:
    """Each has at most `size` pieces and `words` words. Only a longer word than that is cut."""
    edges = pieces.edges

    def edge_up_to(place: int, above: int) -> int:
        edge = int(edges[np.searchsorted(edges, place, side="right") - 1])
        return edge if edge > above else place

    start = end = 0
    while end < len(pieces.ids):
        last_word = int(np.searchsorted(edges, start, side="right")) - 1 + (words or size)
        end = edge_up_to(min(start + size, int(edges[min(last_word, len(edges) - 1)])), start)
        yield slice(start, end)
        start = edge_up_to(end - int(overlap * (end - start)), start)


def decode(text: str, pieces: Pieces, probabilities: NDArray[np.float32]) -> Iterator[Span]:
    """The spans that the pieces' `probabilities` of each tag describe. A word's pieces vote."""
    if not len(pieces.ids):
        return
    votes = np.add.reduceat(probabilities, pieces.edges[:-1])
    levels = votes[:, 1:].reshape(len(votes), -1, 2).sum(axis=1)  # the I and B tags together
    starts, ends = pieces.starts[pieces.edges[:-1]], pieces.ends[pieces.edges[1:] - 1]
    runs: list[list[int]] = []
    for word in np.flatnonzero(levels.sum(axis=1) > votes[:, 0]).tolist():
        gap = text[ends[word - 1] : starts[word]]
        if runs and runs[-1][-1] == word - 1 and _continues(votes[word - 1], votes[word], gap):
            runs[-1].append(word)
        else:
            runs.append([word])
    for run in runs:
        level, end = TITLE + int(levels[run].sum(axis=0).argmax()), ends[run[-1]]
        while "\u0300" <= text[end : end + 1] <= "\u036f":  # an uncased piece drops its accent
            end += 1
        yield from phrases(text, starts[run[0]], end, level)


def _continues(before: NDArray[np.float32], votes: NDArray[np.float32], gap: str) -> bool:
    """Whether a word belongs to the heading of the word before, so that two headings stay two."""
    breaks = describe(gap).breaks
    if len(votes) > 3:
        return breaks < 2 and bool(votes[1:3].sum() > votes[3:].sum())
    # The paper's tags cannot say where a heading begins.
    return not breaks and bool(before[1:].argmax() == votes[1:].argmax())


class Window(NamedTuple):
    pieces: Pieces
    place: slice

    @property
    def length(self) -> int:
        return int(self.place.stop - self.place.start)
