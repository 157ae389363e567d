"""The tagger that ships in the package. It runs two small networks under ONNX Runtime.

The first reads the words and proposes candidates. The second reads a note's candidates together,
and decides for each whether it is a title, a subtitle or no heading.
"""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from histonote.io.storage import check_version, read_bytes
from histonote.notes.headings import Span
from histonote.notes.tagger.features import CONTEXT_WORDS, Features, Indices, features
from histonote.notes.tagger.words import Part, Tagger, extend, parts

FORMAT_VERSION = 2
WEIGHTS = Path(__file__).parent
WORDS_FILE, LEVELS_FILE = "words.onnx", "levels.onnx"

_CHUNK_CHARS = 60_000  # tagged at once; more would not fit the processor's cache
_WINDOW_WORDS = 2048  # for the first network, whose layers take far more of that cache
_PART_COST_CHARS = 30
_MIN_START_LOGIT = -3.2  # a probability of 4%
_LENGTHS = (1, 2, 3, 4, 6, 9)
_DISTANCES = (0, 1, 2, 3, 5, 9, 17, 33, 65, 129)
FIRST_CANDIDATE_ROWS = np.cumsum([0, len(_LENGTHS) + 1, len(_DISTANCES) + 1, 4])

Floats = NDArray[np.float32]


def word_inputs(seen: Features, words: slice = slice(None)) -> dict[str, Indices]:
    return {
        "word_rows": seen.word_rows[words],
        "gap_rows": seen.gap_rows,
        "gap_before": seen.gap_before[words],
        "gap_after": seen.gap_after[words],
    }


def propose(seen: Features, logits: Floats) -> tuple[Indices, Indices]:
    """The first and last word of each candidate, from the words' logits of starting and ending."""
    first = np.flatnonzero((logits[:, 0] > _MIN_START_LOGIT) & (seen.text >= 0))
    endings = np.flatnonzero((logits[:, 1] > 0) | seen.must_end)
    return first, endings[np.searchsorted(endings, first)]


class Candidates(NamedTuple):
    """The second network's input, beside the words' states."""

    first: Indices
    last: Indices
    rows: Indices
    """(candidates, 3): length, distance to the next, and whether the neighbours are set alike."""
    note: Indices
    style: Indices
    """Candidates with one number are of one note and alike in case, punctuation and spacing."""
    forwards: Indices
    backwards: Indices
    """(longest note, notes): each note's candidates in order, and reversed. Padding follows."""
    from_forwards: Indices
    from_backwards: Indices
    """Each candidate's place in those two, flattened."""


def arrange(seen: Features, first: Indices, last: Indices) -> Candidates:
    _, begins, note, counts = np.unique(
        seen.text[first], return_index=True, return_inverse=True, return_counts=True
    )
    before, after = seen.gap_rows[seen.gap_before[first]], seen.gap_rows[seen.gap_after[last]]
    spacing, closing, opening, underline = before[:, 0], after[:, 1], before[:, 3], after[:, 4]
    key = 4 * note + 2 * (seen.capitals[first] & seen.capitals[last]) + (after[:, 0] >= 4)
    for column in (spacing, closing, opening, underline):
        key = 256 * key + column
    style = np.unique(key, return_inverse=True)[1]
    alike = np.diff(style, prepend=-1, append=-1) == 0
    distance = np.append(seen.position[first[1:]] - seen.position[last[:-1]], 0)
    distance[begins + counts - 1] = _DISTANCES[-1]
    rows = [
        np.searchsorted(_LENGTHS, last - first + 1, side="right"),
        np.searchsorted(_DISTANCES, distance - 1, side="right"),
        2 * alike[:-1] + alike[1:],
    ]
    steps = np.minimum(np.arange(counts.max())[:, None], counts - 1)
    step = np.arange(len(first)) - begins[note]
    return Candidates(
        first,
        last,
        np.column_stack(rows) + FIRST_CANDIDATE_ROWS[:-1],
        note,
        style,
        forwards=begins + steps,
        backwards=begins + counts - 1 - steps,
        from_forwards=step * len(counts) + note,
        from_backwards=(counts[note] - 1 - step) * len(counts) + note,
    )


def decide(seen: Features, found: Candidates, probabilities: Floats) -> Iterator[tuple[int, Span]]:
    """Yield each heading with the number of its text. Of those that overlap, the surest wins."""
    order = np.lexsort((probabilities[:, 0], found.last))  # candidates overlap if they end alike
    order = order[np.diff(found.last[order], prepend=-1) > 0]
    order = order[probabilities[order, 0] < 0.5]
    first, levels = found.first[order], 1 + probabilities[order, 1:].argmax(axis=1)
    starts, ends = seen.starts[first].tolist(), seen.ends[found.last[order]].tolist()
    return zip(seen.text[first].tolist(), map(Span, starts, ends, levels.tolist()), strict=True)


@functools.cache
def load(folder: Path = WEIGHTS) -> Tagger:
    words, levels = _session(folder / WORDS_FILE), _session(folder / LEVELS_FILE)

    def tag_chunk(texts: Sequence[str]) -> Iterator[tuple[int, Span]]:
        seen = features(texts)
        states, logits = _read_words(words, seen)
        first, last = propose(seen, logits)
        if len(first):
            found = arrange(seen, first, last)
            yield from decide(seen, found, *levels.run(None, {"states": states, **found._asdict()}))

    def tag(notes: Sequence[str]) -> list[list[Span]]:
        every = [(number, part) for number, note in enumerate(notes) for part in parts(note)]
        spans: list[list[Span]] = [[] for _ in every]
        for chunk in _chunks([part for _, part in every]):
            for text, span in tag_chunk([every[index][1].text for index in chunk]):
                spans[chunk[text]].append(span)
        headings: list[list[Span]] = [[] for _ in notes]
        for (number, part), found in zip(every, spans, strict=True):
            extend(headings[number], part, found)
        return headings

    return tag


def _read_words(network: onnxruntime.InferenceSession, seen: Features) -> list[Floats]:
    """The words' states and logits, from windows that overlap by as far as the network sees."""
    outputs = []
    for start in range(0, len(seen.text), _WINDOW_WORDS):
        first, end = max(0, start - CONTEXT_WORDS), start + _WINDOW_WORDS
        window = network.run(None, word_inputs(seen, slice(first, end + CONTEXT_WORDS)))
        outputs.append([each[start - first : end - first] for each in window])
    return [np.concatenate(each) for each in zip(*outputs, strict=True)]


def _session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # notes run in parallel instead
    options.enable_mem_pattern = False  # it would be planned, and kept, for each size of input
    session = onnxruntime.InferenceSession(read_bytes(path), options, ["CPUExecutionProvider"])
    check_version(path, session.get_modelmeta().version, FORMAT_VERSION)
    return session


def _chunks(every: Sequence[Part]) -> Iterator[list[int]]:
    """The parts' indices in groups, sorted so that little work goes into padding.

    A part's colons are the best cheap guide to its number of candidates.
    """
    chunk, chars = [], 0
    for index in sorted(range(len(every)), key=lambda index: every[index].text.count(":")):
        chunk.append(index)
        chars += len(every[index].text) + _PART_COST_CHARS
        if chars >= _CHUNK_CHARS:
            yield chunk
            chunk, chars = [], 0
    if chunk:
        yield chunk
