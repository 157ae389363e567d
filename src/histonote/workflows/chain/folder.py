"""The files of a run's folder, and keeping them apart from the user's own."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import filelock

from histonote.errors import InputError
from histonote.evaluation.heatmaps.tiles import TILES_FOLDER
from histonote.evidence import evidence_path
from histonote.files import prepare_folder
from histonote.prediction import PREDICTIONS_FILE
from histonote.review.folder import (
    LABELS_FILE,
    REPORT_FILE,
    RUN_FILE,
    SECTIONS_FILE,
    UNCORRECTED_FILE,
)
from histonote.workflows.inference import BAGS_FOLDER


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.record = root / RUN_FILE
        self.sections = root / SECTIONS_FILE
        self.labels = root / LABELS_FILE
        self.evidence = evidence_path(self.labels)
        self.cohort = root / "cohort.csv"
        self.remarks = root / "cohort.remarks.csv"
        self.uncorrected = root / UNCORRECTED_FILE
        self.usable = root / "cohort.usable.csv"
        self.blind = root / "cohort.blind.csv"
        self.audit = root / "audit.json"
        self.slides = root / "slides.csv"
        self.bags = root / BAGS_FOLDER
        self.model = root / "model"
        self.predictions = root / PREDICTIONS_FILE
        self.exposure = self.predictions.with_suffix(".json")
        self.tiles = root / TILES_FOLDER
        self.evaluation = root / "evaluation.json"
        self.report = root / REPORT_FILE

    @property
    def _outputs(self) -> list[Path]:
        return [path for name, path in vars(self).items() if name != "root"]

    @contextlib.contextmanager
    def claimed(self, inputs: Sequence[Path]) -> Iterator[None]:
        """Hold the folder for one run, if that would replace nothing but an earlier run's work."""
        replaced = [path for path in self._outputs if path != self.bags]
        if clashes := {path.resolve() for path in inputs} & {path.resolve() for path in replaced}:
            remedy = "copy it elsewhere and name the copy, or choose another output folder"
            raise InputError(min(clashes), "is an input, but the run would replace it", remedy)
        if not self.record.exists() and (found := [path for path in replaced if path.exists()]):
            remedy = "move it, or choose a new output folder"
            raise InputError(found[0], "is not from an earlier run, and would be replaced", remedy)
        prepare_folder(self.root)
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(filelock.FileLock(self.root / ".run.lock", timeout=0))
            except filelock.Timeout as error:
                cause = "another run is at work here"
                raise InputError(self.root, cause, "wait for it to end") from error
            except NotImplementedError:  # a file system without locks
                pass
            yield

    def search(self, inputs: Sequence[Path], find: Callable[[Path], list[Path]]) -> list[Path]:
        """What `find` finds in `inputs`, less the run's own files if its folder lies within one."""
        outputs = [path.resolve() for path in self._outputs]
        found: dict[str, Path] = {}
        for place in inputs:
            own = {path for path in outputs if place.resolve() in path.parents}
            files = find(place)
            if own:
                files = [path for path in files if own.isdisjoint(_with_parents(path))]
            found |= {os.path.normpath(path.absolute()): path for path in files}
        return list(found.values())

    def name_of(self, path: Path | None) -> str:
        """Relative for a file within the folder, which can thus be moved; otherwise absolute."""
        if path is None:
            return ""
        whole, root = path.parent.resolve() / path.name, self.root.resolve()
        return str(whole.relative_to(root) if whole.is_relative_to(root) else whole)


def _with_parents(path: Path) -> list[Path]:
    whole = path.parent.resolve() / path.name
    return [whole, *whole.parents]
