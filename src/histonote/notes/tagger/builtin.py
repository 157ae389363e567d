"""The tagger that ships in the package: small BiLSTMs over words and layout."""

import functools
import operator
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from histonote.io.storage import check_version, read_bytes
from histonote.notes.headings import SUBTITLE, TITLE, Span
from histonote.notes.tagger.words import (
    GAP_SIZES,
    Tagger,
    describe,
    extend,
    parts,
    phrases,
    split_words,
)

# Many words share each number, so the model holds no word of its training notes.
_WORD_SIZES = {"word": 8192, "prefix": 1024, "suffix": 1024, "shape": 24}
_PHRASE_WORDS, _LINE_WORDS = 12, 15
_SIZES = (
    *_WORD_SIZES.values(),
    *GAP_SIZES[1:-1] * 2,  # before the word, and after it
    *[2 * (_PHRASE_WORDS + 1)] * 2,
    _LINE_WORDS + 1,
    2,
)
FIRST_ROWS = np.cumsum((0, *_SIZES[:-1]), dtype=np.int32)
"""Where each feature's rows begin in the one table of embeddings."""
ROWS = sum(_SIZES)
_DIGIT = re.compile(r"\d")
_LOWER, _NUMBER, _MIXED, _CAPITALISED, _CAPITALS, _UNEVEN = range(6)


class Features(NamedTuple):
    rows: NDArray[np.int32]
    """(words, features): rows of the table of embeddings."""
    positions: NDArray[np.int64]
    """Each word's number among all of the note's words."""
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]


def features(text: str) -> Features:
    """Of the words that could be in a heading or beside one. That spares half of the work."""
    split = split_words(text)
    words = np.frombuffer(b"".join(map(_word, split.words)), np.int32).reshape(-1, 4)
    gaps = np.frombuffer(b"".join(map(_gap, split.gaps)), np.int32).reshape(-1, len(GAP_SIZES))
    breaks, pauses = gaps[:, 0], gaps[:, -1]
    first, after = _bounds(pauses)
    number, colon = np.arange(len(words)), pauses[after] == 2
    near = (after - first < 10) | (number - first < 4) | (after - number <= 1 + 11 * colon)
    kept = np.flatnonzero(near | (words[:, 3] >= 4 * _CAPITALISED))
    line_first, line_after = _bounds(breaks)
    by_colon = (_PHRASE_WORDS + 1) * colon
    context = [
        np.minimum(after - first, _PHRASE_WORDS) + by_colon,
        np.minimum(after - number, _PHRASE_WORDS) + by_colon,
        np.minimum(line_after - line_first, _LINE_WORDS),
    ]
    skipped = np.diff(kept, prepend=-1) > 1
    rows = np.column_stack(
        [words[kept], gaps[kept, 1:-1], gaps[kept + 1, 1:-1], *(c[kept] for c in context), skipped]
    )
    return Features(rows.astype(np.int32) + FIRST_ROWS, kept, split.starts[kept], split.ends[kept])


def _bounds(cuts: NDArray[np.int32]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For each word, the first word of its run between `cuts`, and the first of the next run."""
    edges = np.flatnonzero(cuts)
    lengths = edges[1:] - edges[:-1]
    return edges[:-1].repeat(lengths), edges[1:].repeat(lengths)


@functools.lru_cache(maxsize=1 << 15)
def _word(word: str) -> bytes:
    """As bytes, which join into an array many times faster than tuples do."""
    plain = _DIGIT.sub("0", word.lower())
    hashes = [zlib.crc32(part.encode()) for part in (plain, plain[:4], plain[-3:])]
    shape = 4 * _case(word) + sum(len(word) > length for length in (1, 2, 4))
    return struct.pack("4i", *map(operator.mod, [*hashes, shape], _WORD_SIZES.values()))


def _case(word: str) -> int:
    if _DIGIT.search(word):
        return _NUMBER if word.isdigit() else _MIXED
    if word.isupper():
        return _CAPITALS
    return _CAPITALISED if word.istitle() else _UNEVEN if word[0].isupper() else _LOWER


@functools.lru_cache(maxsize=4096)
def _gap(gap: str) -> bytes:
    return np.array(describe(gap), np.int32).tobytes()


FORMAT_VERSION = 1
WEIGHTS = Path(__file__).with_name("tagger.onnx")
TAGS = ("O", "B-title", "I-title", "B-subtitle", "I-subtitle")


@functools.cache
def load(path: Path = WEIGHTS) -> Tagger:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a note is too little work to share; notes run in parallel
    options.enable_mem_pattern = False  # it would be planned, and kept, for each length of note
    session = onnxruntime.InferenceSession(read_bytes(path), options, ["CPUExecutionProvider"])
    check_version(path, session.get_modelmeta().version, FORMAT_VERSION)

    def tag(note: str) -> list[Span]:
        headings: list[Span] = []
        for part in parts(note):
            seen = features(part.text)
            if len(seen.rows):
                probabilities = session.run(None, {"rows": seen.rows})[0]
                extend(headings, part, decode(part.text, seen, probabilities))
        return headings

    def tag_all(notes: Sequence[str]) -> list[list[Span]]:
        return [tag(note) for note in notes]

    return tag_all


def decode(text: str, seen: Features, probabilities: NDArray[np.float32]) -> Iterator[Span]:
    """The spans that the words' `probabilities` of each of `TAGS` describe."""
    marked = np.flatnonzero(probabilities[:, 0] < 0.5)
    if not len(marked):
        return
    _, begins_title, in_title, begins_subtitle, in_subtitle = probabilities[marked].T
    begins = begins_title + begins_subtitle > in_title + in_subtitle
    apart = np.diff(seen.positions[marked], prepend=-2) > 1
    firsts = np.flatnonzero(begins | apart)
    leads = np.add.reduceat(begins_title + in_title - begins_subtitle - in_subtitle, firsts)
    starts = seen.starts[marked[firsts]].tolist()
    ends = seen.ends[marked[np.append(firsts[1:], len(marked)) - 1]].tolist()
    for start, end, lead, whole in zip(starts, ends, leads.tolist(), begins[firsts], strict=True):
        if whole:  # and not the tail of a phrase whose start was turned down
            yield from phrases(text, start, end, TITLE if lead > 0 else SUBTITLE)
