"""The tagger that ships in the package: two small BiLSTMs over words and layout, without torch."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from histonote.errors import newer_format
from histonote.files import read_bytes
from histonote.text.headings import SUBTITLE, TITLE, Span
from histonote.text.tagger.builtin.features import Features, features
from histonote.text.tagger.spans import Tagger, extend, parts, phrases

FORMAT_VERSION = 1
WEIGHTS = Path(__file__).with_name("tagger.onnx")
TAGS = ("O", "B-title", "I-title", "B-subtitle", "I-subtitle")


@functools.cache
def load(path: Path = WEIGHTS) -> Tagger:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a note is too little work to share; notes run in parallel
    options.enable_mem_pattern = False  # it would be planned, and kept, for each length of note
    session = onnxruntime.InferenceSession(read_bytes(path), options, ["CPUExecutionProvider"])
    if (version := session.get_modelmeta().version) > FORMAT_VERSION:
        raise newer_format(path, version, FORMAT_VERSION)

    def tag(note: str) -> list[Span]:
        headings: list[Span] = []
        for part in parts(note):
            seen = features(part.text)
            if len(seen.rows):
                chances = session.run(None, {"rows": seen.rows})[0]
                extend(headings, part, decode(part.text, seen, chances))
        return headings

    def tag_all(notes: Sequence[str]) -> list[list[Span]]:
        return [tag(note) for note in notes]

    return tag_all


def decode(text: str, seen: Features, chances: NDArray[np.float32]) -> Iterator[Span]:
    """The spans that the words' `chances` of each of `TAGS` describe."""
    marked = np.flatnonzero(chances[:, 0] < 0.5)
    if not len(marked):
        return
    _, begins_title, in_title, begins_subtitle, in_subtitle = chances[marked].T
    begins = begins_title + begins_subtitle > in_title + in_subtitle
    apart = np.diff(seen.positions[marked], prepend=-2) > 1
    firsts = np.flatnonzero(begins | apart)
    leads = np.add.reduceat(begins_title + in_title - begins_subtitle - in_subtitle, firsts)
    starts = seen.starts[marked[firsts]].tolist()
    ends = seen.ends[marked[np.append(firsts[1:], len(marked)) - 1]].tolist()
    for start, end, lead, whole in zip(starts, ends, leads.tolist(), begins[firsts], strict=True):
        if whole:  # and not the tail of a phrase whose start was turned down
            yield from phrases(text, start, end, TITLE if lead > 0 else SUBTITLE)
