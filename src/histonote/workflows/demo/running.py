"""`demo` is `run` on synthetic slides and reports."""

from pathlib import Path

from histonote.errors import InputError
from histonote.files import PathLike, atomic_text, prepare_folder
from histonote.progress import Progress, silent
from histonote.workflows.chain.result import RunResult
from histonote.workflows.chain.running import run
from histonote.workflows.demo.synthetic import make_cohort

_MARKER = "SYNTHETIC.txt"


def demo(folder: PathLike, *, progress: Progress = silent) -> RunResult:
    """Make slides and reports in `folder`, unless they are there, and `run` on them."""
    root = Path(folder)
    _claim(root)
    slides, reports = make_cohort(root, progress)
    return run(root, slides=slides, reports=reports, progress=progress)


def _claim(root: Path) -> None:
    """Take only a new folder or an earlier demo's, as a user's files would be replaced."""
    prepare_folder(root)
    taken = any(not path.name.startswith(".") for path in root.iterdir())
    if taken and not (root / _MARKER).exists():
        raise InputError(root, "holds other files", "give the demo a new or empty folder")
    with atomic_text(root / _MARKER) as file:
        file.write("Everything here was made up by histonote demo. No patient is real.\n")
