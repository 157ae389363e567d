"""Find the headings of notes with a detector: `find_headings`, `find_sections` and `sections`."""

import functools
import itertools
import logging
import operator
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, TextIO, TypeVar

from histonote.errors import Failures, InputError, check_choice
from histonote.io.storage import PathLike, Paths, as_paths, as_private_as, atomic_text
from histonote.io.tables import to_frame
from histonote.notes import DEFAULT_DETECTOR, rules
from histonote.notes.formats import (
    MAX_NOTE_CHARS,
    Note,
    counting,
    read_notes,
    refuse_to_overwrite,
    too_long,
)
from histonote.notes.headings import TITLE, Heading, Section, SectionedNote, merged, select
from histonote.notes.output import FORMATS, default_format
from histonote.notes.parallel import map_batches
from histonote.notes.vocabulary import Kind, Vocabulary, load_vocabulary
from histonote.runtime import Progress, silent, usable_cores

if TYPE_CHECKING:
    import pandas

log = logging.getLogger(__name__)

METADATA = ("patient_id", "site", "split")
DETECTORS = ("builtin", "rules")
# By default, only so many workers are started that a run stays under 500 MB on any machine.
_WORKERS_MB = 400
_DETECTOR_MB = {"builtin": 100, "rules": 45}

_Result = TypeVar("_Result")
_Spans = Sequence[tuple[int, int, int]]
_Tagger = Callable[[Sequence[str]], Sequence[_Spans]]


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
            found: Iterable[_Spans] = (rules.find_spans(text, self.vocabulary) for text in texts)
        else:
            found = map(self._with_kept, texts, self._tagger(texts))
        return [self._describe(text, spans) for text, spans in zip(texts, found, strict=True)]

    def _with_kept(self, text: str, tagged: _Spans) -> _Spans:
        """Add the headings that the user listed. A tagger ignores them, so the rules find them."""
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
        from histonote.notes.tagger import bert

        return bert.load(Path(self.source))

    def _describe(self, text: str, spans: _Spans) -> list[Heading]:
        """Turn spans into headings: apply the curation, and add the categories."""
        headings = []
        title = None
        for start, end, found_level in spans:
            entry = self.vocabulary.look_up_misread(words := text[start:end])
            if entry.kind is Kind.REJECTED:
                continue
            level = entry.level or found_level
            title = entry if level == TITLE else title
            top = title or entry
            headings.append(Heading(start, end, level, words, top.category, top.loinc))
        return headings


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
        self, notes: Generator[SectionedNote, None, None], inputs: list[Path], failures: Failures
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
        columns = ["id", *METADATA, "start", "end", "level", "heading", "category", "loinc", "text"]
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
        first, numbers = list(itertools.islice(self, 1)), itertools.count()
        if first or not self._failures:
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
            yield note.id, *map(note.metadata.get, METADATA), part.start, end, *about, text


def sections(
    inputs: Paths,
    *,
    detector: PathLike = DEFAULT_DETECTOR,
    keep: str | Iterable[str] = (),
    drop: str | Iterable[str] = (),
    vocabulary: PathLike | None = None,
    curation: PathLike | None = None,
    id_column: str = "id",
    text_column: str = "text",
    workers: int | None = None,
    progress: Progress = silent,
) -> Sections:
    """Find the headings of many notes. A bad file or row is recorded, and the rest go on.

    Args:
        inputs: Text files of one note each; JSON Lines, CSV, Parquet or xlsx; or folders of them.
        detector: "builtin", "rules", or a folder that `train_tagger` wrote.
        keep: Categories of the only sections to keep. "other" is all text without a category.
        drop: Categories of sections to leave out. A subtitle goes with its title.
        vocabulary: A TOML file of further headings and categories.
        curation: A file that `titles` wrote and somebody edited.
        id_column: The column or field that names a note.
        text_column: The one that holds its text.
        workers: How many processes; by default one for each core, up to 500 MB in all.

    Returns:
        A stream of the notes with their headings, in input order.

    >>> sections("notes.csv", keep="medications").to_frame()["heading"][0]
    'Medications'
    """
    inputs, failures = as_paths(inputs), Failures()
    detect = load_detector(detector, vocabulary, curation)
    kept = _categories("keep", keep, detect.vocabulary.categories)
    dropped = _categories("drop", drop, detect.vocabulary.categories)
    notes = read_notes(inputs, id_column, text_column, failures)
    found = map_sections(operator.attrgetter("headings"), notes, detect, workers)

    def stream() -> Generator[SectionedNote, None, None]:
        with closing(found):
            whole = (
                SectionedNote(note.id, note.text, headings, metadata=note.metadata)
                for note, headings in found
            )
            yield from counting(
                _selected(whole, kept, dropped) if kept or dropped else whole, progress
            )

    return Sections(stream(), inputs, failures)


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


def _categories(setting: str, given: str | Iterable[str], known: Iterable[str]) -> set[str]:
    """Check the categories, which may be typed as "Family history" or "labs,medications"."""
    spellings = {_plain(category): category for category in known}
    text = given if isinstance(given, str) else ",".join(given)
    names = [_plain(name) for name in text.split(",")] if text else []
    for name in names:
        check_choice(setting, name, spellings)
    return {spellings[name] for name in names}


def _plain(category: str) -> str:
    return "_".join(category.lower().replace("-", " ").split())
