"""Find input files, and store outputs: whole or not at all, and as private as their inputs."""

import contextlib
import functools
import hashlib
import logging
import os
import platform
import re
import secrets
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path, PurePath, PureWindowsPath
from typing import NamedTuple, TextIO

import filelock

from histonote.errors import AccessError, InputError, NewerFormatError, unreadable

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]
Stamp = tuple[int, int, int] | None

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jp2", ".bmp", ".webp")
SCAN_SUFFIXES = (
    *(".svs", ".tif", ".tiff", ".btf", ".tf8", ".qptiff", ".ome.tif", ".ome.tiff", ".ome.btf"),
    *(".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".avs", ".czi"),
    *(".isyntax", ".vsi", ".kfb", ".sdpc"),  # not read, but refused by name rather than overlooked
)
SLIDE_SUFFIXES = (*SCAN_SUFFIXES, ".dcm", *PICTURE_SUFFIXES)
BAG_SUFFIXES = (".h5", ".hdf5", ".pt")
"""Those that only bags have. A CSV file can be a bag too."""

_ID_SUFFIXES = (*SLIDE_SUFFIXES, *BAG_SUFFIXES, ".pdf", ".txt")


def file_id(path: PurePath, suffixes: Sequence[str]) -> str:
    """The file's name without its known extension. Other dots belong to the id."""
    known = [suffix for suffix in suffixes if path.name.lower().endswith(suffix)]
    return path.name[: -max(map(len, known))] if known else path.name


def bare(name: str) -> str:
    """A file's name or path as an id. Anything else stays, as ids such as 123/21 have slashes."""
    return (
        file_id(PureWindowsPath(name), _ID_SUFFIXES)
        if name.lower().endswith(_ID_SUFFIXES)
        else name
    )


_FILE_SUFFIX = re.compile(r"\S\.[A-Za-z]\w{1,7}$")


def as_path(given: PathLike, may_be_new: bool = True) -> Path:
    """Return the path. A report's text given in its place is refused, and never quoted.

    Args:
        may_be_new: If not, even a few words that name no file are taken for a text.
    """
    text = os.fspath(given)
    if (len(text) > 255 or len(text.split()) > 1) and not os.path.lexists(text):
        start, *_ = parts = PurePath(text).parts
        plausible = may_be_new or _FILE_SUFFIX.search(text) or os.path.lexists(start)
        if "\n" in text or max(map(len, parts)) > 255 or not plausible:
            remedy = "check the path, or pass texts as a DataFrame with the columns id and text"
            source = f"a text of {len(text):,} characters"
            raise InputError(source, "is not a file or a folder", remedy)
    return Path(text)


def as_paths(inputs: Paths) -> list[Path]:
    items = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    return [as_path(item, may_be_new=False) for item in items]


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
    """Drop repeated paths. A link counts as a file of its own, since its name is an id."""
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


def check_version(path: Path | str, found: object, known: int) -> None:
    """Refuse a format version newer than the `known` one. What is not a number passes."""
    with contextlib.suppress(ValueError):
        if (version := float(str(found))) > known:
            cause = f"has format version {version:g}, and this release reads up to version {known}"
            raise NewerFormatError(path, cause, "upgrade histonote")


def stamp(file: Path | int) -> Stamp:
    """What changes when a file is replaced. None if there is no such file."""
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class BusyError(Exception):
    """Another run holds the lock."""


@contextlib.contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """Keep other runs from working on `path`. The system frees the lock however a run ends.

    Yields False where the file system has no locks. Work may then be done twice.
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
        yield lock.is_locked
    finally:
        with contextlib.suppress(OSError):  # or a folder would hold a lock file for every bag
            file.unlink()
        lock.release()


class _Readers(NamedTuple):
    """Who may read an input, where not everybody may."""

    group: int | None
    """None if only its owner may."""
    folder: Path | None
    """Where it is a folder that keeps others out. Outputs in that folder are covered already."""


_input_readers: ContextVar[frozenset[_Readers]] = ContextVar("input_readers", default=frozenset())


@contextlib.contextmanager
def as_private_as(inputs: object) -> Iterator[None]:
    """Make what the block writes no more widely readable than any of `inputs`.

    Args:
        inputs: Files and folders, singly or in nested lists. Anything else, such as a DataFrame
            or None, is ignored.
    """
    token = _input_readers.set(_input_readers.get().union(_readers_of(inputs)))
    try:
        yield
    finally:
        _input_readers.reset(token)


def _readers_of(inputs: object) -> Iterator[_Readers]:
    files = {Path(os.path.realpath(file)) for file in find_files(_paths_among(inputs), [""])}
    for path in files.union(*(folder.parents for folder in files)):
        with contextlib.suppress(OSError):
            status = path.stat()
            is_folder = stat.S_ISDIR(status.st_mode)
            allowed = status.st_mode & (0o011 if is_folder else 0o044)
            if not allowed & stat.S_IRWXO:
                yield _Readers(status.st_gid if allowed else None, path if is_folder else None)


def _paths_among(inputs: object) -> list[PathLike]:
    if isinstance(inputs, list | tuple | set):
        return [path for item in inputs for path in _paths_among(item)]
    return [inputs] if isinstance(inputs, str | os.PathLike) and os.path.lexists(inputs) else []


def restrict(path: Path) -> None:
    """Within `as_private_as`, close a file or folder to those who may not read the inputs."""
    above = Path(os.path.realpath(path)).parents
    groups = {each.group for each in _input_readers.get() if each.folder not in above}
    if not groups:
        return
    group, widest = groups.pop(), stat.S_IRWXU
    with contextlib.suppress(OSError):  # only a member may give a file to a group
        if group is not None and not groups:
            if path.stat().st_gid != group:
                os.chown(path, -1, group)
            widest |= stat.S_IRWXG | stat.S_ISGID
    with contextlib.suppress(OSError):  # some network shares have no modes
        path.chmod(path.stat().st_mode & widest)


def check_replaceable(path: PathLike | None, start: str) -> None:
    """Refuse, before any work, to replace a file that histonote did not write.

    Args:
        path: An output. One that is None, absent, empty or a pipe passes.
        start: A regular expression for what this output of histonote's begins with.
    """
    if path is None or not os.path.isfile(path):  # noqa: PTH113
        return
    with writing(Path(path)), Path(path).open("rb") as file:
        head = file.read(1 << 16).decode(errors="replace")
    if head and not re.match(start, head):
        cause = "exists, and is not an earlier output of this command"
        raise InputError(Path(path), cause, "choose another name, or remove the file")


EDITED_FOLDER = "edited"


def keep_copy(path: Path, folder: Path | None = None) -> None:
    """Copy a file with the user's own changes into `edited/`, before it is made again."""
    copy = (folder or path.parent) / EDITED_FOLDER / f"{time.strftime('%Y%m%d-%H%M%S')}-{path.name}"
    with as_private_as(path), atomic_path(copy) as temporary:
        shutil.copyfile(path, temporary)
    log.warning("%s: is not as histonote wrote it, and is replaced; it is kept as %s.", path, copy)


_OUTPUT_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".html", ".pdf", ".png", ".h5")


def prepare_folder(folder: Path) -> None:
    """Make an output folder and try it, so that a long job fails at its start, not at its end."""
    with writing(folder):
        if folder.suffix.lower() in _OUTPUT_SUFFIXES and not folder.is_dir():
            raise InputError(
                folder, "is a file's name, and the output is a folder", "name a folder"
            )
        _make_folder(folder)
        tempfile.TemporaryFile(dir=folder).close()
    clear_leftovers(folder)


def cache_folder() -> Path:
    """The place for what is slow to work out, and can be worked out again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser(), "histonote")


def _make_folder(folder: Path) -> None:
    """The names of the files in it can be patients' ids."""
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        restrict(folder)


# Locks may not reach across a network file system, so each machine clears only its own leftovers.
_TEMPORARY = f".histonote-{hashlib.sha256(platform.node().encode()).hexdigest()[:6]}-{{}}.tmp"


def clear_leftovers(folder: Path) -> None:
    """Remove the temporary files of writers that were killed."""
    for path in folder.glob(_TEMPORARY.format("*")):
        with contextlib.suppress(OSError, BusyError), locked(path, wait=False) as abandoned:
            if abandoned:
                path.unlink()


# Listing a folder of 100,000 bags before each write would take longer than the writes.
_clear_leftovers_once = functools.lru_cache(maxsize=256)(clear_leftovers)


@contextlib.contextmanager
def _temporary_for(target: Path) -> Iterator[Path]:
    """An empty, hidden file with the target's permissions. Unless renamed, it is removed."""
    _make_folder(target.parent)
    _clear_leftovers_once(target.parent)
    path = target.with_name(_TEMPORARY.format(secrets.token_hex(6)))
    with locked(path):
        try:
            path.touch()
            with contextlib.suppress(OSError):  # there is no earlier file, or there are no modes
                earlier = target.stat()
                path.chmod(earlier.st_mode | stat.S_IWUSR)
                if earlier.st_gid != path.stat().st_gid:
                    os.chown(path, -1, earlier.st_gid)
            restrict(path)
            yield path
        finally:
            with contextlib.suppress(OSError):
                path.unlink()


class _FileSet(NamedTuple):
    temporaries: contextlib.ExitStack
    renames: list[Callable[[], None]]


_open_set: ContextVar[_FileSet | None] = ContextVar("open_set", default=None)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Give the block's files their names only at its end, and only if it succeeds.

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
        temporary = files.temporaries.enter_context(_temporary_for(target))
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
    """Turn an OSError within the block into a message that `path` cannot be written."""
    try:
        yield
    except BrokenPipeError:  # as with `| head`, which is no error
        raise
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        remedy = "choose another place, or check its permissions and free space"
        raise AccessError(path, f"cannot be written ({reason})", remedy) from error
