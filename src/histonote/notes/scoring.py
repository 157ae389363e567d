"""`tagger evaluate`: a detector's headings against given ones (the paper's Tables I and II)."""

import enum
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING

from histonote.errors import Failures, InputError
from histonote.io.storage import PathLike, as_private_as, check_replaceable, find_files
from histonote.io.tables import TableLike, table_name, to_frame, write_table
from histonote.notes import DEFAULT_DETECTOR
from histonote.notes.detect import Detector, load_detector
from histonote.notes.formats import (
    NOTE_SUFFIXES,
    Note,
    NoteInputs,
    as_sources,
    counting,
    read_notes,
    refuse_to_overwrite,
)
from histonote.notes.headings import SUBTITLE, TITLE, Heading
from histonote.notes.parallel import map_batches
from histonote.runtime import Progress, silent

if TYPE_CHECKING:
    import pandas

SCORES = ("hierarchical", "linear", "titles", "subtitles")
_CONTEXT_CHARS = 30

_Levels = tuple[int | None, int | None]
"""A span's level as found and as given; None where it is no heading."""


@dataclass(frozen=True)
class HeadingScore:
    """Counts over all notes together. A ratio with nothing to divide by is 0."""

    right: int
    found: int
    given: int

    @property
    def precision(self) -> float:
        return self.right / (self.found or 1)

    @property
    def recall(self) -> float:
        return self.right / (self.given or 1)

    @property
    def f1(self) -> float:
        return 2 * self.right / (self.found + self.given or 1)


class MistakeKind(enum.StrEnum):
    """A span that is slightly off counts twice: as missed, and as spurious."""

    MISSED = "missed"
    SPURIOUS = "spurious"
    LEVEL = "level"


@dataclass(frozen=True)
class HeadingMistake:
    """A span on which the detector and the given headings differ."""

    id: str
    kind: MistakeKind
    start: int
    end: int
    found_level: int | None
    given_level: int | None
    text: str
    context: str
    """`text`, with some of the note on each side."""


@dataclass(frozen=True)
class TaggerEvaluateResult:
    """What `evaluate_tagger` found."""

    notes: int
    hierarchical: HeadingScore
    """Span and level must be exact."""
    linear: HeadingScore
    """The span must be exact."""
    titles: HeadingScore
    subtitles: HeadingScore
    seconds_per_note: float
    """In one process, without reading the files or loading the tagger."""
    errors: tuple[HeadingMistake, ...]
    caveats: tuple[str, ...]
    """What to know before trusting the scores, a sentence each."""
    failures: tuple[InputError, ...]
    """The files and rows that could not be read."""

    def __repr__(self) -> str:
        scores = f"hierarchical F1 {self.hierarchical.f1:.3f}, linear F1 {self.linear.f1:.3f}"
        return f"<TaggerEvaluateResult: {self.notes:,} notes, {scores}>"

    def to_frame(self) -> "pandas.DataFrame":
        """Return the four scores, one a row."""
        columns = ("precision", "recall", "f1", "right", "found", "given")
        rows = ([name, *(getattr(getattr(self, name), c) for c in columns)] for name in SCORES)
        return to_frame(("score", *columns), rows)


def evaluate_tagger(
    gold: NoteInputs,
    *,
    detector: PathLike = DEFAULT_DETECTOR,
    split: str | None = None,
    all_levels: bool = False,
    errors: PathLike | None = None,
    vocabulary: PathLike | None = None,
    curation: PathLike | None = None,
    id_column: str = "id",
    text_column: str = "text",
    progress: Progress = silent,
) -> TaggerEvaluateResult:
    """Score a detector on notes whose rows have `headings`. See `sections` for the other options.

    Args:
        split: Score only the rows of this split.
        all_levels: A file that gives no subtitle at all is taken to mark titles only, so that the
            subtitles found in it are not scored. This counts them as errors.
        errors: A CSV file to list the errors in.

    Returns:
        Precision, recall and F1, with every error.

    >>> _ = histonote.sections("notes.csv", detector="rules").write("labelled.jsonl", "corpus")
    >>> evaluate_tagger("labelled.jsonl", detector="rules").hierarchical.f1
    1.0
    """
    gold = as_sources(gold)
    refuse_to_overwrite(errors, gold)
    check_replaceable(errors, r"\W*id,kind,start,end,")
    tally, failures = _Tally(load_detector(detector, vocabulary, curation)), Failures()
    for path in each_source(gold):
        notes = read_notes(path, id_column, text_column, failures, annotated=True)
        chosen = (note for note in notes if split is None or _is_of_split(note, split))
        tally.add_file(table_name(path), counting(chosen, progress), all_levels)
    if not tally.notes:
        source = ", ".join(map(table_name, gold[:3]))
        cause = f"no row {f'of the split {split} ' if split else ''}has headings to score against"
        raise InputError(source, cause, 'give rows a list "headings" of start, end and level')
    if errors is not None:
        columns = [field.name for field in fields(HeadingMistake)]
        with as_private_as(gold):
            write_table(Path(errors), columns, map(astuple, tally.errors))
    return tally.scores(failures)


def _is_of_split(note: Note, split: str) -> bool:
    """A row whose split is written "external" is of that split, and of "test" too."""
    return split.lower() in (note.split, note.metadata.get("split", "").lower())


def each_source(inputs: NoteInputs) -> Iterator[TableLike]:
    """Each file and DataFrame by itself, since one may mark only titles and another both levels."""
    for source in as_sources(inputs):
        yield from find_files(source, NOTE_SUFFIXES) if isinstance(source, Path) else [source]


class _Tally:
    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._levels: Counter[_Levels] = Counter()
        self._caveats: list[str] = []
        self._seconds = 0.0
        self.notes = 0
        self.errors: list[HeadingMistake] = []
        detector(["Plan: rest"])  # loads a tagger before the clock starts

    def add_file(self, path: str, notes: Iterable[Note], all_levels: bool) -> None:
        levels: Counter[_Levels] = Counter()
        errors = []
        for note, found in map_batches(self._timed, self._labelled(path, notes), workers=1):
            for (start, end), pair in _paired(note, found):
                levels[pair] += 1
                if pair[0] != pair[1]:
                    errors.append(_error(note, start, end, *pair))
        given = {level for _, level in levels}
        if given - {None} == {TITLE} and levels[SUBTITLE, None] and not all_levels:
            self._caveats.append(
                f"{path} marks titles only, so {levels.pop((SUBTITLE, None)):,} subtitles found in "
                "it are not scored. If it truly has none, --all-levels counts them as errors."
            )
            errors = [each for each in errors if each.given_level or each.found_level == TITLE]
        self._levels += levels
        self.errors += errors

    def _labelled(self, path: str, notes: Iterable[Note]) -> Iterator[Note]:
        unlabelled = 0
        for note in notes:
            if note.headings is None:
                unlabelled += 1
            else:
                self.notes += 1
                yield note
        if unlabelled:
            self._caveats.append(f"{path}: rows without `headings` are left out ({unlabelled:,}).")

    def _timed(self, notes: list[Note]) -> list[list[Heading]]:
        started = time.perf_counter()
        found = self._detector([note.text for note in notes])
        self._seconds += time.perf_counter() - started
        return found

    def scores(self, failures: Failures) -> TaggerEvaluateResult:
        both = (TITLE, SUBTITLE)

        def score(levels: Sequence[int], exact: bool = True) -> HeadingScore:
            pairs = [(a, b) for a in levels for b in levels if a == b or not exact]
            return HeadingScore(
                right=sum(self._levels[pair] for pair in pairs),
                found=sum(count for pair, count in self._levels.items() if pair[0] in levels),
                given=sum(count for pair, count in self._levels.items() if pair[1] in levels),
            )

        return TaggerEvaluateResult(
            self.notes,
            hierarchical=score(both),
            linear=score(both, exact=False),
            titles=score([TITLE]),
            subtitles=score([SUBTITLE]),
            seconds_per_note=self._seconds / self.notes,
            errors=tuple(self.errors),
            caveats=tuple(self._caveats),
            failures=tuple(failures),
        )


def _paired(note: Note, headings: list[Heading]) -> list[tuple[tuple[int, int], _Levels]]:
    found = {(each.start, each.end): each.level for each in headings}
    given = {(each.start, each.end): each.level for each in note.headings or ()}
    return [(span, (found.get(span), given.get(span))) for span in sorted(found | given)]


def _error(
    note: Note, start: int, end: int, found: int | None, given: int | None
) -> HeadingMistake:
    kind = MistakeKind.LEVEL if given else MistakeKind.SPURIOUS
    kind = kind if found else MistakeKind.MISSED
    context = note.text[max(0, start - _CONTEXT_CHARS) : end + _CONTEXT_CHARS]
    return HeadingMistake(note.id, kind, start, end, found, given, note.text[start:end], context)
