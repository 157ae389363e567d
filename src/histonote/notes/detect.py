"""Find the headings of notes with a detector: `find_headings`, `find_sections` and `sections`."""

import functools
import itertools
import logging
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, TextIO, TypeVar

from histonote.errors import Failures, InputError, check_choice
from histonote.io.storage import PathLike, as_private_as, atomic_text
from histonote.io.tables import to_frame
from histonote.notes import DEFAULT_DETECTOR, rules
from histonote.notes.categories import to_headings
from histonote.notes.formats import (
    MAX_NOTE_CHARS,
    Note,
    NoteInputs,
    as_sources,
    counting,
    read_notes,
    refuse_to_overwrite,
    too_long,
)
from histonote.notes.headings import Heading, Section, SectionedNote, Span, merged
from histonote.notes.kinds import note_kind
from histonote.notes.output import FORMATS, check_output, default_format
from histonote.notes.parallel import map_batches
from histonote.notes.selection import check_categories, select
from histonote.notes.tagger.corrections import correct
from histonote.notes.vocabulary import Vocabulary, load_vocabulary
from histonote.runtime import Progress, silent, usable_cores

if TYPE_CHECKING:
    import pandas

log = logging.getLogger(__name__)

METADATA = ("patient_id", "site", "split")
DETECTORS = ("builtin", "rules")
# By default, only so many workers are started that a run stays under 500 MB on any machine.
_WORKERS_MB = 400
_DETECTOR_MB = {"builtin": 115, "rules": 45}

_NOTES_CHECKED = 256  # against an earlier output, before it is replaced

_Result = TypeVar("_Result")
_Tagger = Callable[[Sequence[str]], Sequence[Sequence[Span]]]


class Detector:
    """Returns the headings of each text in a batch. A tagger is loaded at the first call."""

    def __init__(self, source: str | Path, vocabulary: Vocabulary) -> None:
        self.source = source
        """One of `DETECTORS`, or a trained tagger's folder."""
        self.vocabulary = vocabulary

    def __reduce__(self) -> tuple[object, ...]:
        return Detector, (self.source, self.vocabulary)  # without the tagger, once it is loaded

    def __call__(self, texts: Sequence[str]) -> list[list[Heading]]:
        if self.source == "rules":
            found: Iterable[Sequence[Span]] = (
                rules.find_spans(text, self.vocabulary) for text in texts
            )
        else:
            found = map(self._corrected, texts, self._tagger(texts))
        return list(map(to_headings, texts, found, itertools.repeat(self.vocabulary)))

    def _corrected(self, text: str, tagged: Sequence[Span]) -> Sequence[Span]:
        """A tagger knows no vocabulary, so the rules look for the headings that the user listed."""
        if self.source == "builtin":  # a user's own tagger keeps its own conventions
            tagged = correct(text, tagged, self.vocabulary)
        if not self.vocabulary.has_kept:
            return tagged
        spans = rules.find_spans(text, self.vocabulary)
        kept = [span for span in spans if self.vocabulary.look_up(text[span.start : span.end]).kept]
        return merged(kept, tagged)

    @functools.cached_property
    def _tagger(self) -> _Tagger:
        if self.source == "builtin":
            from histonote.notes.tagger import builtin

            return builtin.load()
        from histonote.notes.tagger import trained

        return trained.load(Path(self.source))


def load_detector(
    detector: PathLike = DEFAULT_DETECTOR,
    vocabulary: PathLike | None = None,
    curation: PathLike | None = None,
) -> Detector:
    if detector not in DETECTORS and not Path(detector).is_dir():
        remedy = f"choose {', '.join(DETECTORS)}, or a folder that `tagger train` wrote"
        raise InputError(
            "detector", f"{str(detector)!r} is neither a detector nor a folder", remedy
        )
    source = str(detector) if detector in DETECTORS else Path(detector)
    return Detector(source, load_vocabulary(vocabulary, curation))


def map_sections(
    work: Callable[[SectionedNote], _Result],
    notes: Iterable[Note],
    detector: Detector,
    workers: int | None = None,
    work_mb: int = 0,
) -> Generator[tuple[Note, _Result], None, None]:
    """Find each note's headings, apply `work` in the same worker, and yield the note and result.

    `work_mb` is the extra memory that `work` needs in each worker.
    """
    if isinstance(detector.source, Path):
        workers = 1  # a trained tagger has torch's threads, and is too large to copy
    elif workers is None:
        workers = min(usable_cores(), _WORKERS_MB // (_DETECTOR_MB[detector.source] + work_mb))
    return map_batches(functools.partial(_section_batch, work, detector), notes, workers)


def _section_batch(
    work: Callable[[SectionedNote], _Result], detector: Detector, notes: list[Note]
) -> list[_Result]:
    found = zip(notes, detector([note.text for note in notes]), strict=True)
    return [work(SectionedNote(note.id, note.text, tuple(headings))) for note, headings in found]


def find_headings(
    text: str,
    *,
    detector: PathLike = DEFAULT_DETECTOR,
    vocabulary: PathLike | None = None,
    curation: PathLike | None = None,
) -> list[Heading]:
    """Return one note's titles and subtitles, in reading order. See `sections` for the options.

    Files and folders that the options name are read at each call; for many notes, use `sections`.

    >>> [(h.text, h.level) for h in find_headings("Physical Exam:\\nLungs: clear\\n\\nPlan: rest")]
    [('Physical Exam', 1), ('Lungs', 2), ('Plan', 1)]
    """
    if len(text) > MAX_NOTE_CHARS:
        raise too_long("text")
    return load_detector(detector, vocabulary, curation)([text])[0]


def find_sections(
    text: str,
    *,
    detector: PathLike = DEFAULT_DETECTOR,
    vocabulary: PathLike | None = None,
    curation: PathLike | None = None,
) -> list[Section]:
    """Return one note's tree of sections, whose texts add up to `text`. See `find_headings`.

    >>> [(s.heading.category, s.text) for s in find_sections("Allergies: none\\n\\nPlan: rest")]
    [('allergies', 'Allergies: none\\n\\n'), ('plan', 'Plan: rest')]
    """
    headings = find_headings(text, detector=detector, vocabulary=vocabulary, curation=curation)
    return list(SectionedNote("", text, tuple(headings)).sections)


class Sections(Iterator[SectionedNote]):
    """A stream of sectioned notes, which can be read or written once."""

    def __init__(
        self, notes: Generator[SectionedNote, None, None], inputs: NoteInputs, failures: Failures
    ) -> None:
        self._notes, self._inputs, self._failures = notes, inputs, failures

    def __next__(self) -> SectionedNote:
        return next(self._notes)

    def __repr__(self) -> str:
        return "<Sections: a stream of notes; iterate over it, or call to_frame() or write()>"

    def to_frame(self) -> "pandas.DataFrame":
        """Read the stream, and return a row for each kept section and subsection.

        `text` runs up to the next heading of either level, so a note's rows never overlap.
        """
        columns = ["id", *METADATA, "kind", "start", "end"]
        columns += ["level", "heading", "category", "loinc", "text"]
        frame = to_frame(columns, (row for note in self for row in _section_rows(note)))
        absent = [name for name in METADATA if frame[name].isna().all()]
        return frame.drop(columns=absent).astype({"level": "Int64"})

    @property
    def failures(self) -> tuple[InputError, ...]:
        """The files and rows that could not be read, so far."""
        return tuple(self._failures)

    def write(self, output: PathLike | TextIO, format: str | None = None) -> int:
        """Write the notes to a file, as the command does, and return how many there were.

        Args:
            output: A path or an open file. If every input fails, an earlier file is kept.
            format: "toc", "jsonl", "text", "corpus" or "html". By default "toc", or what a
                path's ending `.jsonl` or `.html` names.
        """
        format = format or default_format(output)
        check_choice("format", format, FORMATS)
        target: AbstractContextManager[TextIO]
        if isinstance(output, str | os.PathLike):
            refuse_to_overwrite(output, self._inputs)
            target = atomic_text(Path(output))
        else:
            target = nullcontext(output)
        first, numbers = list(itertools.islice(self, _NOTES_CHECKED)), itertools.count()
        if first or not self._failures:
            if isinstance(output, str | os.PathLike):
                check_output(Path(output), first)
            notes = (note for note, _ in zip(itertools.chain(first, self), numbers, strict=False))
            with closing(self._notes), as_private_as(self._inputs), target as file:
                file.writelines(FORMATS[format](notes))
        return next(numbers)


def _section_rows(note: SectionedNote) -> Iterator[tuple[object, ...]]:
    for section in note.sections:
        parts = (section, *section.subsections)
        for part, end in zip(parts, [*(p.start for p in parts[1:]), section.end], strict=True):
            found = part.heading
            about = (found.level, found.text, found.category, found.loinc) if found else [None] * 4
            text = note.text[part.start : end]
            yield (
                note.id,
                *map(note.metadata.get, METADATA),
                note.kind,
                part.start,
                end,
                *about,
                text,
            )


def sections(
    inputs: NoteInputs,
    *,
    detector: PathLike = DEFAULT_DETECTOR,
    keep: str | Iterable[str] = (),
    drop: str | Iterable[str] = (),
    vocabulary: PathLike | None = None,
    curation: PathLike | None = None,
    id_column: str = "id",
    text_column: str = "text",
    columns: Mapping[str, str] | None = None,
    workers: int | None = None,
    progress: Progress = silent,
) -> Sections:
    """Find the headings of many notes. A bad file or row is recorded, and the rest go on.

    Args:
        inputs: Files of one note each, tables or DataFrames of many, or folders of files.
        detector: "builtin", "rules", or a folder that `train_tagger` wrote.
        keep: Categories of the only sections to keep, or kinds of note to keep whole. "other" is
            all text without a category.
        drop: Categories of sections, or kinds of note, to leave out.
        vocabulary: A TOML file of further headings and categories.
        curation: A file that `titles` wrote and somebody edited.
        id_column: The column or field that names a note.
        text_column: The one that holds its text.
        columns: The input's names for `patient_id`, `site` and `split`, if they are unusual.
        workers: How many processes; by default one for each core, up to 500 MB in all.

    Returns:
        A stream of the notes with their headings, in input order.

    >>> sections("notes.csv", keep="medications").to_frame()["heading"][0]
    'Medications'
    """
    inputs, failures = as_sources(inputs), Failures()
    detect = load_detector(detector, vocabulary, curation)
    kept = check_categories("keep", keep, detect.vocabulary.categories)
    dropped = check_categories("drop", drop, detect.vocabulary.categories)
    for ours in columns or ():
        check_choice("columns", ours, METADATA)
    notes = read_notes(inputs, id_column, text_column, failures, columns=columns)
    found = map_sections(_headings_and_kind, notes, detect, workers)

    def stream() -> Generator[SectionedNote, None, None]:
        with closing(found):
            whole = (
                SectionedNote(note.id, note.text, headings, (), note.metadata, kind, note.converted)
                for note, (headings, kind) in found
            )
            yield from counting(
                _selected(whole, kept, dropped) if kept or dropped else whole, progress
            )

    return Sections(stream(), inputs, failures)


def _headings_and_kind(note: SectionedNote) -> tuple[tuple[Heading, ...], str | None]:
    kind = note_kind(note.text, note.headings)
    return note.headings, kind and kind.value


def _selected(
    notes: Iterable[SectionedNote], keep: set[str], drop: set[str]
) -> Iterator[SectionedNote]:
    chars = dropped_chars = 0
    for note in notes:
        yield (selected := select(note, keep, drop))
        chars += len(note.text)
        dropped_chars += sum(len(section.text) for section in selected.dropped)
    if 0 < chars == dropped_chars:
        log.warning("No section was kept; `titles` shows the categories that these notes have.")
