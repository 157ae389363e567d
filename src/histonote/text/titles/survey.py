"""`titles`: notes in, their candidate headings out, counted and ready to curate."""

import functools
import logging
from dataclasses import dataclass
from pathlib import Path

from histonote.errors import Failures, InputError
from histonote.files import PathLike, Paths, prepare_folder, together
from histonote.progress import Progress, silent
from histonote.text.curation import read_curation
from histonote.text.detection import load_detector, map_sections
from histonote.text.notes import counting, read_notes, refuse_to_overwrite
from histonote.text.titles.counts import Census, TitleCount, sightings
from histonote.text.titles.outputs import write_curation, write_pictures

log = logging.getLogger(__name__)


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


def titles(
    inputs: Paths,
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
    """
    files = () if output is None else _prepared(Path(output), inputs)
    if files and files[0].is_file():
        curation = _only_curation(files[0], curation)
    detect, failures, census = load_detector(detector, vocabulary, curation), Failures(), Census()
    notes = read_notes(inputs, id_column, text_column, failures)
    work = functools.partial(sightings, detect.vocabulary)
    for _, found in counting(map_sections(work, notes, detect, workers), progress):
        census.add_note(found)
    if census.forgot_rare:
        log.warning("There are very many candidates, so the counts of rare ones are too low.")
    candidates = [each for each in census.candidates(detect.vocabulary) if each.count >= min_count]
    if not files or not census.notes:
        return TitlesResult(census.notes, tuple(candidates), (), tuple(failures))
    table, plot, page = files
    with together():
        write_curation(table, candidates, None if curation is None else Path(curation))
        write_pictures(plot, page, candidates, census.notes)
    return TitlesResult(census.notes, tuple(candidates), files, tuple(failures))


def _prepared(output: Path, inputs: Paths) -> tuple[Path, ...]:
    if output.is_dir() or not output.suffix:
        output = output / "titles.csv"
    if output.suffix.lower() != ".csv":
        raise InputError(output, "is no name for a curation file", "end it in .csv")
    refuse_to_overwrite(output, inputs)
    prepare_folder(output.parent)
    return output, output.with_suffix(".png"), output.with_suffix(".html")


def _only_curation(existing: Path, given: PathLike | None) -> PathLike:
    """Which file's decisions go into the new one. None may be lost."""
    if given is None or Path(given).resolve() == existing.resolve():
        return existing
    if read_curation(existing):
        remedy = "leave out --curation to use them, or write to another file"
        raise InputError(existing, "holds decisions, which would be replaced", remedy)
    return given
