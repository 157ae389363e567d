"""Finding input files, and storing outputs: the atomic writer, the lock and the version check.

A writer holds a lock on its file, which the system frees however the writer ends. Locks may not
reach across a network file system, so each machine clears only the files that bear its own mark.
"""

import contextlib
import functools
import hashlib
import os
import platform
import secrets
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path, PurePath, PureWindowsPath
from typing import NamedTuple, TextIO

import filelock

from histonote.errors import AccessError, InputError, NewerFormatError, unreadable

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jp2", ".bmp", ".webp")
SCAN_SUFFIXES = (
    *(".svs", ".tif", ".tiff", ".btf", ".tf8", ".qptiff", ".ome.tif", ".ome.tiff", ".ome.btf"),
    *(".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".avs", ".czi"),
    *(".isyntax", ".vsi", ".kfb", ".sdpc"),  # not read, but refused by name rather than overlooked
)
SLIDE_SUFFIXES = (*SCAN_SUFFIXES, ".dcm", *PICTURE_SUFFIXES)
BAG_SUFFIXES = (".h5", ".hdf5", ".pt")
"""Those that only bags have. A CSV file can be a bag too."""

_ALL = (*SLIDE_SUFFIXES, *BAG_SUFFIXES, ".pdf", ".txt")


def file_id(path: PurePath, suffixes: Sequence[str]) -> str:
    """The file's name without its known extension. Other dots belong to the id."""
    known = [suffix for suffix in suffixes if path.name.lower().endswith(suffix)]
    return path.name[: -max(map(len, known))] if known else path.name


def bare(name: str) -> str:
    """A file's name or path as an id. Anything else stays, as ids such as 123/21 have slashes."""
    return file_id(PureWindowsPath(name), _ALL) if name.lower().endswith(_ALL) else name


_PREFIX = f".histonote-{hashlib.sha256(platform.node().encode()).hexdigest()[:6]}-"
_LOCKED_WITHIN_S = 1


@contextlib.contextmanager
def temporary_file(folder: Path) -> Iterator[Path]:
    """A new, empty, hidden file. It is removed at the end unless it has been renamed."""
    _clear_once(folder)
    path = folder / f"{_PREFIX}{secrets.token_hex(6)}.tmp"
    try:
        path.touch()
        with _locked(path):
            yield path
    finally:
        with contextlib.suppress(OSError):
            path.unlink()


def clear_leftovers(folder: Path) -> None:
    for path in folder.glob(f"{_PREFIX}*.tmp"):
        with contextlib.suppress(OSError):
            status = path.stat()
            just_made = not status.st_size and time.time() - status.st_mtime < _LOCKED_WITHIN_S
            if not just_made:
                with _locked(path) as free:
                    if free:
                        path.unlink()


# Listing a folder of 100,000 bags before each write would take longer than the writes.
_clear_once = functools.lru_cache(maxsize=256)(clear_leftovers)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[bool]:
    """Whether the lock was had. It is not where another holds it, or where there are no locks."""
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    descriptor = os.open(path, os.O_RDWR)
    try:
        had = False
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            had = True
        yield had
    finally:
        os.close(descriptor)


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


def check_version(path: Path, found: float, known: int) -> None:
    """Refuse a file whose format version is newer than the one that this release knows."""
    if found > known:
        cause = f"has format version {found:g}, and this release reads up to version {known}"
        raise NewerFormatError(path, cause, "upgrade histonote")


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


_widest_mode: ContextVar[int] = ContextVar("widest_mode", default=0o777)


@contextlib.contextmanager
def as_private_as(inputs: Iterable[object]) -> Iterator[None]:
    """Make the files that the block writes no more widely readable than any file in `inputs`.

    Items that are not paths, such as DataFrames and None, are passed over.
    """
    mode = _widest_mode.get()
    for path in inputs:
        if isinstance(path, str | os.PathLike):
            with contextlib.suppress(OSError):
                mode &= Path(path).stat().st_mode | stat.S_IRWXU
    token = _widest_mode.set(mode)
    try:
        yield
    finally:
        _widest_mode.reset(token)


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
        mode = (target if target.exists() else temporary).stat().st_mode  # private stays private
        with contextlib.suppress(OSError):  # some network shares have no modes
            temporary.chmod(mode & _widest_mode.get() | stat.S_IWUSR)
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


class BusyError(Exception):
    """Another run holds the lock."""


@contextlib.contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Keep other runs from working on the output file `path`.

    Where the file system has no locks, work may be done twice. Files are still written whole.
    """
    digest = hashlib.sha256(path.name.encode(errors="replace")).hexdigest()[:16]
    file = path.with_name(f".histonote-{digest}.lock")
    lock = filelock.FileLock(file)
    try:
        lock.acquire(blocking=wait)
    except filelock.Timeout as error:
        raise BusyError from error
    except (OSError, NotImplementedError):
        pass
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # or a folder would hold a lock file for every bag
            file.unlink()
        lock.release()
