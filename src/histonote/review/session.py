"""One server's view of a folder, which follows new runs and corrections."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator

from histonote.cohort import SlideRecord
from histonote.cohorts.corrections import (
    Review,
    histories,
    history,
    last_edit,
    review_of,
    standing,
    upgrade_database,
)
from histonote.cohorts.corrections_db import select, transaction
from histonote.cohorts.renames import SlideFinder
from histonote.errors import AccessError, InputError
from histonote.io.storage import stamp
from histonote.io.tables import id_key
from histonote.predictions import Prediction
from histonote.review.api import NotFoundError, WithheldError
from histonote.review.lines import LineIndex
from histonote.review.run_folder import RunContents, RunFolder, stamps
from histonote.review.worklist import Worklist


class Session:
    """`folder` holds the edits, and `read` gives the slides whenever its files have changed."""

    def __init__(
        self, folder: RunFolder, always_blind: bool, read: Callable[[], RunContents]
    ) -> None:
        self.folder = folder
        self.always_blind = self.blind = always_blind
        self.reports = LineIndex(folder.sections)
        self.evidence = LineIndex(folder.evidence)
        self._read = read
        self._lock = threading.RLock()
        self._shown: set[str] = set()
        self._load()
        with contextlib.suppress(AccessError):  # a folder that is read-only can still be viewed
            upgrade_database(folder.root)
        with self.worklist():
            pass  # a damaged database stops the start, not the first correction

    def _load(self) -> None:
        self._run = self._read()
        self._finder = SlideFinder(self._run.slides, trust_bags=True)
        self._forget_edits()

    def _forget_edits(self) -> None:
        self._worklists: dict[bool, Worklist] = {}
        self._reviews: dict[str, Review] = {}
        self._orphans: set[str] = set()
        self._last_edit = 0

    @property
    def run(self) -> RunContents:
        with self._lock:
            if stamps(self.folder) != self._run.stamps:
                self._load()
            return self._run

    @property
    def finder(self) -> SlideFinder:
        with self._lock:
            return self._finder

    @property
    def orphans(self) -> list[str]:
        """The ids under which corrections are stored that belong to none of the slides."""
        with self.worklist():
            return sorted(self._orphans)

    @contextlib.contextmanager
    def worklist(self) -> Iterator[Worklist]:
        """The current worklist, which nothing changes during the block."""
        with self._lock:
            run = self.run
            if (newest := last_edit(self.folder.root)) != self._last_edit:
                self._catch_up(newest)
            if self.blind not in self._worklists:
                self._worklists[self.blind] = Worklist(run, self._reviews, self.blind)
            yield self._worklists[self.blind]

    def _catch_up(self, newest: int) -> None:
        if newest < self._last_edit:  # the database was removed, or restored from a backup
            self._forget_edits()
        root, run = self.folder.root, self._run
        found, orphans = histories(root, self._finder, after=self._last_edit)
        self._orphans |= {name for name, edits in orphans.items() if standing(edits)}
        for name, new_edits in found.items():
            edits = history(root, name, self._finder) if self._last_edit else new_edits
            self._reviews[name] = review_of(edits, run.slides[name], run.record.scheme)
            for worklist in self._worklists.values():
                worklist.update(name, self._reviews[name])
        self._last_edit = newest

    def slide(self, slide_id: str) -> SlideRecord:
        if (slide := self.run.slides.get(id_key(slide_id))) is None:
            raise NotFoundError("There is no such slide.")
        return slide

    def set_blind(self, blind: bool) -> None:
        if self.always_blind and not blind:
            raise InputError("--blind", "this server was started blind", "start it without")
        with self._lock:
            self.blind = blind

    def check_not_blind(self) -> None:
        if self.blind:
            raise WithheldError("The model's answer is withheld in blind mode.")

    def reveal(self, slide_id: str) -> Prediction | None:
        """The model's answer for a slide. From now on no correction of it counts as blind."""
        with self._lock:
            self.check_not_blind()
            self.note_shown([slide_id])
            return self._run.predictions.get(slide_id)

    def note_shown(self, slide_ids: Iterable[str]) -> None:
        """Store that these slides' answers were shown, for every server on this folder."""
        with self._lock:
            new = {name for name in slide_ids if name in self._run.predictions} - self._shown
            if not new:
                return
            rows = [(name, _file_key(self._run.slides[name])) for name in new]
            try:
                with transaction(self.folder.root) as database:
                    database.executemany("INSERT OR IGNORE INTO shown VALUES (?, ?)", rows)
            except AccessError:
                if os.access(self.folder.root, os.W_OK):  # or else no label can be saved either
                    raise
            self._shown |= new

    def is_blind_to(self, slide_id: str) -> bool:
        """Whether a correction made now would count as blind."""
        if not self.blind or slide_id in self._shown:
            return False
        root, finder = self.folder.root, self.finder
        query = "SELECT 1 FROM shown WHERE slide_id = ? OR (content = ? AND content != '')"
        was_shown = select(root, query, slide_id, _file_key(self.slide(slide_id)))
        return not was_shown and all(edit.blind for edit in history(root, slide_id, finder))


def _file_key(slide: SlideRecord) -> str:
    """What stays the same when a file is renamed. A page of hashes would take too long."""
    state = (file := slide.slide or slide.bag) and stamp(file)
    return "-".join(map(str, state)) if state else ""
