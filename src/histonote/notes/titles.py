"""`titles`: count the candidate headings of a corpus, for a person to curate."""

import functools
import logging
import operator
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from histonote.errors import Failures, InputError
from histonote.io import pages
from histonote.io.storage import (
    PathLike,
    as_private_as,
    atomic_path,
    atomic_text,
    check_replaceable,
    prepare_folder,
    together,
)
from histonote.io.tables import read_table, to_frame, write_table
from histonote.notes import rules
from histonote.notes.detect import load_detector, map_sections
from histonote.notes.formats import (
    NoteInputs,
    as_sources,
    counting,
    read_notes,
    refuse_to_overwrite,
)
from histonote.notes.headings import SUBTITLE, TITLE, SectionedNote
from histonote.notes.likeness import Key
from histonote.notes.vocabulary import DECIDED_COLUMNS, Kind, Vocabulary, key_of, read_curation
from histonote.runtime import Progress, silent

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

MAX_DISTINCT = 200_000
"""Past this many different occurrences, the rarest are forgotten, so that memory stays bounded."""


@dataclass(frozen=True)
class TitleCount:
    """A candidate, with all its spellings that differ in case, punctuation or plural endings."""

    heading: str
    """The commonest spelling."""
    count: int
    as_title: int
    as_subtitle: int
    """The rest of `count` matched a pattern, but was not taken for a heading."""
    category: str | None
    subtitles: tuple[tuple[str, int], ...]
    """Those found under it, commonest first, with their counts."""


class Occurrence(NamedTuple):
    words: str
    level: int | None
    """None where it was not taken for a heading."""
    title: str | None = None
    """For a subtitle, the title above it."""


def occurrences(vocabulary: Vocabulary, note: SectionedNote) -> list[Occurrence]:
    found, title, taken = [], None, bytearray(len(note.text))
    for heading in note.headings:
        words = " ".join(heading.text.split())
        title = words if heading.level == TITLE else title
        found.append(Occurrence(words, heading.level, title if heading.level == SUBTITLE else None))
        taken[heading.start : heading.end] = b"\1" * len(heading.text)
    for start, end in rules.find_doubtful(note.text, vocabulary):
        if taken.find(1, start, end) < 0:
            found.append(Occurrence(" ".join(note.text[start:end].split()), None))
    return found


class CandidateCounter:
    def __init__(self) -> None:
        self._seen: Counter[Occurrence] = Counter()
        self.notes = 0
        self.forgot_rare = False

    def add_note(self, found: Iterable[Occurrence]) -> None:
        self.notes += 1
        self._seen.update(found)
        if len(self._seen) > MAX_DISTINCT:
            self._seen = Counter(dict(self._seen.most_common(MAX_DISTINCT // 2)))
            self.forgot_rare = True

    def candidates(self, vocabulary: Vocabulary) -> list[TitleCount]:
        """Commonest first."""
        spellings: defaultdict[Key, Counter[str]] = defaultdict(Counter)
        levels: Counter[tuple[Key, int | None]] = Counter()
        below: defaultdict[Key, Counter[Key]] = defaultdict(Counter)
        for (words, level, title), count in self._seen.items():
            spellings[key := key_of(words)][words] += count
            levels[key, level] += count
            if title is not None:
                below[key_of(title)][key] += count
        names = {key: counts.most_common(1)[0][0] for key, counts in spellings.items()}
        subtitles = {
            key: tuple((names[part], count) for part, count in parts.most_common())
            for key, parts in below.items()
        }
        counts = (
            TitleCount(
                name,
                count=spellings[key].total(),
                as_title=levels[key, TITLE],
                as_subtitle=levels[key, SUBTITLE],
                category=_category(name, levels[key, TITLE] > 0, vocabulary),
                subtitles=subtitles.get(key, ()),
            )
            for key, name in names.items()
        )
        return sorted(counts, key=lambda each: (-each.count, each.heading))


def _category(heading: str, is_title: bool, vocabulary: Vocabulary) -> str | None:
    """A subtitle such as "Lungs" has none of its own: it depends on the title above it."""
    entry, certain = vocabulary.categorise(heading)
    return entry.category if certain or is_title or entry.kind is not Kind.SUBTITLE else None


def commonest_titles(candidates: Iterable[TitleCount], limit: int) -> list[TitleCount]:
    """The roots of the tree: the titles with the most subtitles."""
    roots = [each for each in candidates if each.subtitles]
    return sorted(roots, key=lambda each: -sum(count for _, count in each.subtitles))[:limit]


_COUNTED_COLUMNS = ("count", "found_as_title", "found_as_subtitle", "found_category")
_BARS, _TREE_TITLES, _TREE_SUBTITLES, _LABEL_CHARS = 35, 60, 15, 40
_PARTS = {"Title": pages.COLOURS[0], "Subtitle": pages.COLOURS[5], "Not a heading": "#d2a679"}


def write_curation(path: Path, candidates: Sequence[TitleCount], earlier: Path | None) -> None:
    """Write the curation file, keeping all that was typed into `earlier`, extra columns too."""
    typed: dict[object, Mapping[str, str]] = {}
    columns = ["heading", *DECIDED_COLUMNS, *_COUNTED_COLUMNS]
    if earlier is not None:
        table = read_table(earlier, "heading")
        columns += [name for name in table.columns if name not in columns]
        own = [name for name in columns[1:] if name not in _COUNTED_COLUMNS]
        rows = [row.cells for row in table.rows if any(map(row.cells.get, own))]
        typed = {key_of(cells["heading"]): cells for cells in rows}

    def row(each: TitleCount, cells: Mapping[str, str]) -> list[object]:
        counted = (each.count, each.as_title, each.as_subtitle, each.category or "")
        values = {
            **cells,
            "heading": each.heading,
            **dict(zip(_COUNTED_COLUMNS, counted, strict=True)),
        }
        return [values.get(name, "") for name in columns]

    lines = [row(each, typed.pop(key_of(each.heading), {})) for each in candidates]
    lines += [
        row(TitleCount(cells["heading"], 0, 0, 0, None, ()), cells) for cells in typed.values()
    ]
    write_table(path, columns, lines)


def write_pictures(plot: Path, page: Path, candidates: Sequence[TitleCount], notes: int) -> None:
    figure = _figure(candidates[:_BARS])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the curation file has the letters
        with atomic_path(plot) as temporary:
            figure.savefig(temporary, format="png", dpi=150)
        image = pages.embedded(figure)
    tree = commonest_titles(candidates, _TREE_TITLES)
    values = {"candidates": candidates, "tree": tree, "shown": _TREE_SUBTITLES}
    with atomic_text(page) as file:
        file.writelines(pages.render("titles.html", plot=image, notes=notes, **values))


def _figure(top: Sequence[TitleCount]) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(8.5, 1.3 + 0.22 * len(top)), layout="constrained")
    axes = figure.add_subplot()
    starts = (
        [0] * len(top),
        [each.as_title for each in top],
        [each.as_title + each.as_subtitle for each in top],
        [each.count for each in top],
    )
    for (part, colour), lefts, rights in zip(_PARTS.items(), starts, starts[1:], strict=False):
        widths = [right - left for left, right in zip(lefts, rights, strict=True)]
        axes.barh(range(len(top)), widths, left=lefts, color=colour, label=part)
    labels = [
        each.heading if len(each.heading) <= _LABEL_CHARS else each.heading[:_LABEL_CHARS] + "…"
        for each in top
    ]
    axes.set_yticks(range(len(top)), labels, fontsize=8, parse_math=False)
    axes.set(xlabel="Occurrences", ylim=(len(top) - 0.3, -0.7))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=len(_PARTS), frameon=False)
    return figure


@dataclass(frozen=True)
class TitlesResult:
    """What `titles` counted."""

    notes: int
    candidates: tuple[TitleCount, ...]
    """Commonest first."""
    files: tuple[Path, ...]
    """The curation file, the plot and the page, if they were written."""
    failures: tuple[InputError, ...]
    """The files and rows that could not be read."""

    def __repr__(self) -> str:
        return f"<TitlesResult: {len(self.candidates):,} candidates in {self.notes:,} notes>"

    def to_frame(self) -> "pandas.DataFrame":
        """Return the candidates, one a row, commonest first."""
        columns = ("heading", "count", "as_title", "as_subtitle", "category")
        return to_frame(columns, map(operator.attrgetter(*columns), self.candidates))

    def plot(self) -> "Figure":
        """Return a bar chart of the commonest candidates."""
        return _figure(self.candidates[:_BARS])


def titles(
    inputs: NoteInputs,
    output: PathLike | None = None,
    *,
    min_count: int = 1,
    detector: PathLike = "rules",
    vocabulary: PathLike | None = None,
    curation: PathLike | None = None,
    id_column: str = "id",
    text_column: str = "text",
    workers: int | None = None,
    progress: Progress = silent,
) -> TitlesResult:
    """Count a corpus's candidate headings. See `sections` for the other options.

    Args:
        output: The curation file to write, ending in .csv, or a folder for `titles.csv`. A plot
            (.png) and a page (.html) go beside it. If it exists, its decisions are used and kept.
        min_count: Leave out rarer candidates.

    Returns:
        The candidates with their counts, and the files that were written.

    >>> titles("notes.csv").to_frame().set_index("heading").loc["Medications", "category"]
    'medications'
    """
    inputs = as_sources(inputs)
    files = () if output is None else _output_files(Path(output), inputs)
    if files and files[0].is_file():
        curation = _curation_to_keep(files[0], curation)
    detect, failures, counter = (
        load_detector(detector, vocabulary, curation),
        Failures(),
        CandidateCounter(),
    )
    notes = read_notes(inputs, id_column, text_column, failures)
    work = functools.partial(occurrences, detect.vocabulary)
    for _, found in counting(map_sections(work, notes, detect, workers), progress):
        counter.add_note(found)
    if counter.forgot_rare:
        log.warning("There are very many candidates, so the counts of rare ones are too low.")
    candidates = [each for each in counter.candidates(detect.vocabulary) if each.count >= min_count]
    if not files or not counter.notes:
        return TitlesResult(counter.notes, tuple(candidates), (), tuple(failures))
    table, plot, page = files
    with as_private_as([inputs, curation]), together():
        write_curation(table, candidates, None if curation is None else Path(curation))
        write_pictures(plot, page, candidates, counter.notes)
    return TitlesResult(counter.notes, tuple(candidates), files, tuple(failures))


def _output_files(output: Path, inputs: NoteInputs) -> tuple[Path, ...]:
    if output.is_dir() or not output.suffix:
        output = output / "titles.csv"
    if output.suffix.lower() != ".csv":
        raise InputError(output, "is not a valid name for a curation file", "end it in .csv")
    refuse_to_overwrite(output, inputs)
    check_replaceable(output.with_suffix(".html"), pages.PAGE_START)
    check_replaceable(output.with_suffix(".png"), r"(?s).PNG.{,99}Matplotlib")
    prepare_folder(output.parent)
    return output, output.with_suffix(".png"), output.with_suffix(".html")


def _curation_to_keep(existing: Path, given: PathLike | None) -> PathLike:
    """Choose the file whose decisions go into the new one, so that no decision is lost."""
    if given is None or Path(given).resolve() == existing.resolve():
        return existing
    if read_curation(existing):
        remedy = "leave out --curation to use them, or write to another file"
        raise InputError(existing, "holds decisions, which would be replaced", remedy)
    return given
