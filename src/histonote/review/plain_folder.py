"""Opening a folder that is no run: slides, or what `extract` or `predict` wrote.

Slides that have no bag yet are extracted in the background.
"""

import contextlib
import logging
import os
import stat
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from histonote.cohort import SlideRecord
from histonote.cohorts.corrections_db import CORRECTIONS_FILE
from histonote.errors import Failures, HistonoteError, InputError
from histonote.evaluation.provenance import read_provenance
from histonote.evaluation.tile_scores import TILES_FOLDER
from histonote.io.bags import bag_id, find_bags, read_header
from histonote.io.storage import PICTURE_SUFFIXES, as_private_as
from histonote.io.tables import id_key
from histonote.predictions import PREDICTIONS_FILE, read_ranks_only
from histonote.regions.areas import patient_of
from histonote.review.run_folder import (
    RunContents,
    RunFolder,
    RunRecord,
    read_answers,
    rows_by_slide,
    stamps,
)
from histonote.scheme import Scheme
from histonote.slides.discovery import find_slides, slide_id
from histonote.slides.settings import ExtractSettings, Overwrite
from histonote.slides.status import STATUS_FILE

log = logging.getLogger(__name__)


def slides_by_id(paths: Iterable[Path]) -> dict[str, Path]:
    """Of two slides with one id, the first."""
    files: dict[str, Path] = {}
    for path in paths:
        files.setdefault(id_key(slide_id(path)), path.absolute())
    return files


def _bags_in(folder: Path) -> dict[str, Path]:
    return {bag_id(path): path for path in reversed(find_bags(folder)) if path.is_file()}


@dataclass(frozen=True)
class PlainFolder:
    """What was found when the server started, and where it keeps its own files."""

    given: Path
    home: RunFolder
    """Holds the edits and any new bags."""
    slides: Mapping[str, Path]
    bags: Mapping[str, Path]
    """Those in `given`."""
    scheme: Scheme

    @property
    def bag_folder(self) -> Path:
        """Where new bags go: beside the others in what `extract` wrote, and otherwise in bags/."""
        return self.home.root if (self.home.root / STATUS_FILE).exists() else self.home.bags

    def read(self) -> RunContents:
        before, problems, given = stamps(self.home), Failures(), RunFolder(self.given)
        record = _record(given, self.scheme)
        target, predictions, transfer = read_answers(given, record.scheme, problems)
        statuses: dict[str, Mapping[str, str]] = {}
        for folder in dict.fromkeys(
            [*(bag.parent for bag in self.bags.values()), self.given, self.bag_folder]
        ):
            statuses |= rows_by_slide(folder / STATUS_FILE, problems)
        listed, bags = (
            rows_by_slide(given.slides, Failures()),
            {**self.bags, **_bags_in(self.bag_folder)},
        )
        slides = {}
        names = {*self.slides, *self.bags, *predictions}
        if self.home.root == self.given:  # or else the home's bags may be of slides that are gone
            names |= {*bags, *statuses}
        for name in sorted(names):
            files = {
                column: cell
                for each in (statuses, listed)
                for column, cell in each.get(name, {}).items()
                if cell
            }
            slide, bag = (self.given / files[c] if c in files else None for c in ("slide", "bag"))
            patient = predictions[name].patient_id if name in predictions else ""
            slides[name] = SlideRecord(
                name,
                patient_id=patient_of(SlideRecord(name, patient)),
                slide=self.slides.get(name, slide),
                bag=bags.get(name, bag),
                status=files.get("status", ""),
                message=files.get("message", ""),
            )
        return RunContents(
            self.home,
            before,
            record,
            slides,
            predictions,
            given.tiles,
            target,
            transfer,
            statuses,
            problems,
        )


def _record(folder: RunFolder, default: Scheme) -> RunRecord:
    with contextlib.suppress(InputError):  # reading the predictions names the fault
        scheme = read_provenance(folder.predictions, None).scheme or default
        return RunRecord(scheme=scheme, ranks_only=read_ranks_only(folder.predictions))
    return RunRecord(scheme=default)


def open_plain_folder(
    given: Path, output: Path | None, more_slides: Mapping[str, Path], scheme: Scheme
) -> PlainFolder:
    if not given.is_dir():
        cause = "is a file" if given.exists() else "no such folder"
        raise InputError(given, cause, "name a folder of slides or of results")
    found = (
        path
        for path in find_slides(given)
        # `predict` and `regions predict` draw their pictures into tiles/.
        if path != given
        and (path.parent.name != TILES_FOLDER or path.suffix not in PICTURE_SUFFIXES)
    )
    slides, bags = slides_by_id(found), _bags_in(given)
    is_ours = any(
        (given / name).exists() for name in (CORRECTIONS_FILE, PREDICTIONS_FILE, STATUS_FILE)
    )
    if not (slides or bags or more_slides or is_ours or (given / "bags" / STATUS_FILE).exists()):
        remedy = "name a folder of slides, or one that histonote wrote; or open notes with --notes"
        raise InputError(given, "holds no slides, bags or results", remedy)
    home = output or (given if is_ours or not slides else _beside(given))
    return PlainFolder(given, RunFolder(home), {**slides, **more_slides}, bags, scheme)


def _beside(slides: Path) -> Path:
    """Nothing is written among the slides. An archive that is read-only gets a folder here."""
    whole = slides.resolve()
    beside = whole.parent / f"{whole.name}-review"
    writable = os.access(whole.parent, os.W_OK) and whole.parent.stat().st_mode & stat.S_IWUSR
    return beside if writable or beside.is_dir() else Path(beside.name)


class _StoppedError(BaseException):
    """Unwinds the extraction as Ctrl-C would."""


class BackgroundExtraction:
    """Extracts the slides that have no bag, in the way that the folder's other bags were made."""

    def __init__(self, folder: PlainFolder, settings: ExtractSettings) -> None:
        self._folder, self._settings = folder, settings
        # In a folder of its own, `extract` also notices the slides that have been replaced.
        self._is_own = folder.home.root != folder.given
        self._slides = [
            slide.slide
            for name, slide in folder.read().slides.items()
            if slide.slide
            and name in folder.slides
            and name not in folder.bags
            and (self._is_own or not (slide.status or slide.bag))
        ]
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self.progress: dict[str, float] | None = (
            {"done": 0, "total": len(self._slides), "part": 0} if self._slides else None
        )
        """How many slides are done and how much of the next; None when all are."""
        self.problem = ""

    def start(self) -> None:
        if self._slides:
            self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join(5)

    def _run(self) -> None:
        from histonote.slides.extract import extract_slides  # it loads the encoders' libraries

        try:
            other = next(iter(self._folder.bags.values()), None)
            like = other and read_header(other).origin.extraction
            if other and not like:
                cause = "is from another tool, so the slides without a bag are not extracted"
                raise InputError(other, cause, "make their bags with that tool")
            with as_private_as(self._slides):
                extract_slides(
                    self._slides,
                    self._folder.bag_folder,
                    self._settings,
                    like=like or None,
                    overwrite=Overwrite.CHANGED_SLIDES if self._is_own else Overwrite.NOTHING,
                    progress=self._note,
                )
        except HistonoteError as error:
            log.error("%s", error)
            self.problem = str(error)
        except _StoppedError:
            pass
        finally:
            self.progress = None

    def _note(self, task: str, done: int, total: int | None) -> None:
        if self._stopped.is_set():
            raise _StoppedError
        if self.progress and task == "slides":
            self.progress = self.progress | {"done": done, "part": 0}
        elif self.progress and total and "encoded" in task:
            self.progress = self.progress | {"part": done / total}
