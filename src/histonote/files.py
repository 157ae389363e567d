"""Finding input files, and writing output files so that one that exists is whole."""

import contextlib
import functools
import os
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple, TextIO

from histonote.errors import AccessError, InputError, unreadable
from histonote.temporaries import clear_leftovers, temporary_file

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]
Stamp = tuple[int, int, int] | None


def as_paths(inputs: Paths) -> list[Path]:
    if isinstance(inputs, str | os.PathLike):
        return [Path(inputs)]
    return [Path(item) for item in inputs]


def find_files(inputs: Paths, suffixes: Sequence[str]) -> list[Path]:
    """Each named file, and the files with one of `suffixes` below each named folder, once each.

    A path that is missing, or a folder that cannot be listed or has no such file, is returned as
    it is. It then fails in its turn at `check_file`, like any other bad input.
    """
    found = []
    for path in as_paths(inputs):
        below = sorted(_walk(path, tuple(suffixes))) if os.path.isdir(path) else []  # noqa: PTH112
        found += below or [path]
    return each_once(found)


def each_once(paths: Iterable[Path]) -> list[Path]:
    """As it is first spelt. A link is a file of its own, as its name is an id."""
    first: dict[str, Path] = {}
    for path in paths:
        first.setdefault(os.path.normpath(path.absolute()), path)
    return list(first.values())


def _walk(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    unlisted: list[OSError] = []
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=unlisted.append, followlinks=True):
        if (real := Path(parent).resolve()) in visited:  # links can form a loop
            folders.clear()
            continue
        visited.add(real)
        # Hidden files include macOS's "._name" companions and our own unfinished outputs. Excel
        # keeps "~$name" beside a workbook that is open.
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in names:
            if not name.startswith((".", "~$")) and name.lower().endswith(suffixes):
                yield Path(parent, name)
    yield from (Path(error.filename) for error in unlisted)


def check_file(path: Path, kind: str, suffixes: Sequence[str]) -> None:
    """Raise unless `path` is a file that can be opened. `kind` is a plural, such as "slides"."""
    try:
        if path.is_dir():
            os.scandir(path).close()
            remedy = f"name a file, or a folder with {', '.join(suffixes)} files"
            raise InputError(path, f"this folder holds no {kind}", remedy)
        if not path.is_fifo():  # opening a pipe twice would break it
            path.open("rb").close()
    except OSError as error:
        raise unreadable(path, error) from error


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise unreadable(path, error) from error


def stamp(file: Path | int) -> Stamp:
    """What changes when a file is replaced. None if there is no such file."""
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def prepare_folder(folder: Path) -> None:
    """Make an output folder and try it, so that a long job fails at its start, not at its end."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    clear_leftovers(folder)


class _FileSet(NamedTuple):
    temporaries: contextlib.ExitStack
    renames: list[Callable[[], None]]


_open_set: ContextVar[_FileSet | None] = ContextVar("open_set", default=None)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """The files that the block writes get their names only at its end, and only if it succeeds.

    So a full disk or Ctrl-C leaves a table with its own evidence. Until then, a reader within the
    block still sees the earlier files.
    """
    if _open_set.get():
        yield
        return
    with _file_set() as files:
        token = _open_set.set(files)
        try:
            yield
        finally:
            _open_set.reset(token)


@contextlib.contextmanager
def _file_set() -> Iterator[_FileSet]:
    with contextlib.ExitStack() as temporaries:
        yield (files := _FileSet(temporaries, []))
        try:
            for rename in files.renames:
                rename()
        except KeyboardInterrupt:  # half a set is worse than a late stop
            for rename in files.renames:
                with contextlib.suppress(InputError):  # it has been renamed already
                    rename()
            raise


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write to, which becomes `path` only if the block succeeds."""
    target, shared = Path(os.path.realpath(path)), _open_set.get()  # a link is written through
    with contextlib.nullcontext(shared) if shared else _file_set() as files, writing(path):
        if path.is_dir():
            raise InputError(path, "is a folder", "name a file to write")
        if path.exists() and not path.is_file():  # a rename would replace the device or pipe
            yield path
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = files.temporaries.enter_context(temporary_file(target.parent))
        if target.exists():  # a file that was kept private stays so
            with contextlib.suppress(OSError):  # some network shares have no modes
                temporary.chmod(target.stat().st_mode | stat.S_IWUSR)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        files.renames.append(functools.partial(_rename, temporary, target))


def _rename(temporary: Path, target: Path) -> None:
    with writing(target):
        temporary.replace(target)


@contextlib.contextmanager
def atomic_text(path: Path) -> Iterator[TextIO]:
    """`atomic_path` for UTF-8 text, with line ends left as they are written."""
    with (
        atomic_path(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explain a refusal of the system within the block as one to write `path`."""
    try:
        yield
    except BrokenPipeError:  # the reader has had enough, which is no fault
        raise
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        remedy = "choose another place, or check its permissions and free space"
        raise AccessError(path, f"cannot be written ({reason})", remedy) from error
