"""One server's view of a run's folder. It follows new runs, and corrections from any process."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from histonote.corrections.history import histories, last_edit, standing
from histonote.errors import InputError
from histonote.labels import Label
from histonote.results.contents import RunContents, RunEntry, read_contents, stamps
from histonote.results.folder import RunFolder
from histonote.review.lines import LineIndex
from histonote.review.replies import NotFoundError, WithheldError
from histonote.review.worklist import Worklist
from histonote.tables import id_key


class Desk:
    """`slides` are files by slide id, to show in place of those that the run was given."""

    def __init__(self, folder: RunFolder, always_blind: bool, slides: Mapping[str, Path]) -> None:
        self.folder = folder
        self.always_blind = self.blind = always_blind
        self.reports = LineIndex(folder.sections)
        self.evidence = LineIndex(folder.evidence)
        self._slides = slides
        self._lock = threading.RLock()
        self._run = read_contents(folder)
        self._worklists: dict[bool, Worklist] = {}
        self._corrections: dict[str, dict[str, Label]] = {}
        self._last_edit = 0
        self._revealed: set[str] = set()
        with self.worklist():
            pass  # a damaged database stops the start, not the first correction

    @property
    def run(self) -> RunContents:
        with self._lock:
            if stamps(self.folder) != self._run.stamps:
                self._run, self._worklists = read_contents(self.folder), {}
            return self._run

    @contextlib.contextmanager
    def worklist(self) -> Iterator[Worklist]:
        """The worklist of this moment and mode, which nothing changes during the block."""
        with self._lock:
            run = self.run
            if (newest := last_edit(self.folder.root)) != self._last_edit:
                self._catch_up(newest)
            if self.blind not in self._worklists:
                self._worklists[self.blind] = Worklist(run, self._corrections, self.blind)
            yield self._worklists[self.blind]

    def _catch_up(self, newest: int) -> None:
        if newest < self._last_edit:  # the database was removed, or restored from a backup
            self._corrections, self._worklists, self._last_edit = {}, {}, 0
        for slide_id, edits in histories(self.folder.root, after=self._last_edit).items():
            labels = {name: each.label for name, each in standing(edits).items()}
            self._corrections[slide_id] = labels
            for worklist in self._worklists.values():
                worklist.update(slide_id, labels)
        self._last_edit = newest

    def set_blind(self, blind: bool) -> None:
        if self.always_blind and not blind:
            raise InputError("--blind", "this server was started blind", "start it without")
        with self._lock:
            self.blind = blind

    def entry(self, slide_id: str) -> RunEntry:
        """The slide without the model's answer, which only `reveal` gives."""
        if (entry := self.run.entries.get(id_key(slide_id))) is None:
            raise NotFoundError("This run has no such slide.")
        slide = str(self._slides.get(entry.slide_id, entry.slide))
        return dataclasses.replace(entry.blinded(), slide=slide)

    def reveal(self, slide_id: str) -> RunEntry:
        """The slide with the model's answer. From now on no correction of it counts as blind."""
        with self._lock:
            self.check_not_blind()
            blinded = self.entry(slide_id)
            entry = self._run.entries[blinded.slide_id]
            if entry.prediction is not None:
                self._revealed.add(entry.slide_id)
            return entry

    def check_not_blind(self) -> None:
        if self.blind:
            raise WithheldError("The model's answer is withheld in blind mode.")

    def is_blind_to(self, slide_id: str) -> bool:
        return self.blind and slide_id not in self._revealed
