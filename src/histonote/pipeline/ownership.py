"""Keeping the files that histonote writes apart from the user's own."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from histonote.cohorts.corrections import upgrade_database
from histonote.errors import InputError
from histonote.io.storage import (
    EDITED_FOLDER,
    BusyError,
    atomic_text,
    each_once,
    locked,
    prepare_folder,
)
from histonote.pipeline.run_settings import INPUTS_FOLDER
from histonote.pipeline.step_cache import check_run_version, is_run_record
from histonote.review.run_folder import RunFolder

EARLIER_BAGS_FOLDER = "earlier-bags"


def claim_bags(folder: Path, job: str) -> bool:
    """Whether `job` may replace the bags in `folder`: only if it was the first to put any there."""
    mark = folder / f".made-by-{job}"
    if not any(folder.glob("*.h5")):
        with atomic_text(mark):
            pass
    return mark.exists()


_MARK_FILE = ".made-by-run"


@contextlib.contextmanager
def claimed(folder: RunFolder, inputs: Sequence[Path]) -> Iterator[None]:
    """Hold the folder for one run, if that would replace nothing but an earlier run's work."""
    check_run_version(folder.record)
    upgrade_database(folder.root)
    replaced = [path for path in folder.outputs if path != folder.bags]
    if clashes := {path.resolve() for path in inputs} & {path.resolve() for path in replaced}:
        remedy = "copy it elsewhere and name the copy, or choose another output folder"
        raise InputError(min(clashes), "is an input, but the run would replace it", remedy)
    # The mark outlasts a damaged record, and the record a copy that leaves out hidden files.
    mark = folder.root / _MARK_FILE
    ours = (mark.exists() and folder.record.exists()) or is_run_record(folder.record)
    if not ours and (found := [path for path in replaced if path.exists()]):
        remedy = "move it, or choose a new output folder"
        raise InputError(found[0], "is not from an earlier run, and would be replaced", remedy)
    prepare_folder(folder.root)
    if not mark.exists():
        with atomic_text(mark):
            pass
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(folder.record, wait=False))
        except BusyError as error:
            cause = "another run is at work here"
            raise InputError(folder.root, cause, "wait for it to end") from error
        yield


def search(
    folder: RunFolder, inputs: Sequence[Path], find: Callable[[Path], list[Path]]
) -> list[Path]:
    """What `find` finds in `inputs`, less the run's own files if its folder lies within one."""
    kept = [folder.root / name for name in (EDITED_FOLDER, EARLIER_BAGS_FOLDER, INPUTS_FOLDER)]
    outputs = [path.resolve() for path in (*folder.outputs, *kept)]
    found = []
    for place in inputs:
        own = {path for path in outputs if place.resolve() in path.parents}
        files = find(place)
        if own:
            files = [
                path for path in files if own.isdisjoint([_whole(path), *_whole(path).parents])
            ]
        found += files
    return each_once(found)


def stored_name(folder: RunFolder, path: Path | None) -> str:
    """Relative for a file within the folder, which can thus be moved; otherwise absolute."""
    if path is None:
        return ""
    whole, root = _whole(path), folder.root.resolve()
    return str(whole.relative_to(root) if whole.is_relative_to(root) else whole)


def _whole(path: Path) -> Path:
    """Absolute, but a link keeps its own name, which is the slide's id."""
    return path.parent.resolve() / path.name
