"""Read text files: whole, line by line, or as TOML."""

import contextlib
import gzip
import io
import math
import re
import tomllib
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from histonote.errors import InputError, unreadable
from histonote.io.storage import check_version

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

HEAD_BYTES = 1 << 16
"""How much of a stream can be looked at before it is read."""
MAX_ROW_BYTES = 32_000_000
"""The longest line of JSON, or row of delimited text."""
MAX_TOML_BYTES = 1 << 20

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
# Any even number of bytes passes for Chinese in these, and Latin letters in them are half zeros.
_WITHOUT_MARK = ["utf_16_le", "utf_16_be"]
# Another alphabet read as Windows-1252 is this messy, and so is a short cell such as "±".
_MAX_MESS, _SHORT_BYTES = 1, 32


def _match(data: bytes, source: Path | str) -> "CharsetMatch":
    import charset_normalizer

    candidates = _WITHOUT_MARK if data.count(0) > len(data) / 4 else []
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS + candidates, threshold=math.inf, preemptive_behaviour=False
    )
    best = min(matches, key=lambda match: (match.encoding == "cp1252", match.chaos), default=None)
    if best is None or (
        best.encoding == "cp1252" and best.chaos > _MAX_MESS and len(data) > _SHORT_BYTES
    ):
        cause = "is not text in UTF-8, UTF-16, UTF-32 or Windows-1252"
        raise InputError(source, cause, "save it as UTF-8 text")
    return best


def decode(data: bytes, source: Path | str) -> str:
    """Return the text without its byte order mark, and with its line ends unchanged."""
    return str(_match(data, source))


class Lines(Iterator[str]):
    """A stream's lines, with their ends. Pass each cell or message cut from them to `decode`.

    UTF-8 and Windows-1252 arrive as Latin-1, byte for byte, and are decoded a cell at a time. So
    the first accent may come anywhere in a file, and a damaged byte affects only its own cell.
    """

    def __init__(self, file: io.BufferedReader, source: Path | str) -> None:
        head = file.peek(HEAD_BYTES)[:256]
        encoding = _match(head, source).encoding if 0 in head else "utf_8"
        self._source, self._wide = source, encoding.startswith(("utf_16", "utf_32"))
        self._text = io.TextIOWrapper(file, encoding if self._wide else "latin-1", "replace", "")
        self.byte_order_mark = "\ufeff" if self._wide else "\xef\xbb\xbf"
        """As it stands in a line. Files that were joined end to end have one each."""

    def __next__(self) -> str:
        if not (line := self._text.readline(MAX_ROW_BYTES)):
            raise StopIteration
        if len(line) == MAX_ROW_BYTES:
            cause = f"has a line longer than the limit of {MAX_ROW_BYTES / 1e6:g} MB"
            raise InputError(self._source, cause, "save it with one record a line")
        return line

    def decode(self, raw: str, source: Path | str) -> str:
        return raw if self._wide or raw.isascii() else decode(raw.encode("latin-1"), source)


@contextlib.contextmanager
def open_stream(path: Path) -> Iterator[io.BufferedReader]:
    """Open a file for reading bytes, unpacked if it is gzipped."""
    try:
        with unpacked(cast(io.BufferedReader, path.open("rb", HEAD_BYTES)), path) as file:
            yield file
    except OSError as error:
        raise unreadable(path, error) from error


@contextlib.contextmanager
def unpacked(file: io.BufferedReader, source: Path | str) -> Iterator[io.BufferedReader]:
    """Yield the stream, or its content if it is gzipped, and close it at the end."""
    try:
        with file:
            if file.peek(2).startswith(b"\x1f\x8b"):
                yield io.BufferedReader(cast(io.RawIOBase, gzip.GzipFile(fileobj=file)), HEAD_BYTES)
            else:
                yield file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(source, "is a damaged or truncated gzip file", "copy it again") from error


def read_toml(path: Path, known_version: int, remedy: str) -> dict[str, Any]:
    """Return the file's content without its `format_version`, which is 1 where it states none."""
    with open_stream(path) as file:
        data = file.read(MAX_TOML_BYTES + 1)
    if len(data) > MAX_TOML_BYTES:
        cause = f"is larger than the {MAX_TOML_BYTES >> 20} MiB that a TOML file may have"
        raise InputError(path, cause, "check that it is the right file")
    # Text that is pasted from a web page brings no-break spaces, which nobody can see to remove.
    text = re.sub(r"\r\n?", "\n", decode(data, path)).replace("\xa0", " ")
    try:
        content = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(path, f"is not valid TOML ({str(error)[:200]})", remedy) from error
    version = content.pop("format_version", 1)
    if type(version) is not int or version < 1:
        raise InputError(path, "its format_version is no whole number from 1", "remove that line")
    check_version(path, version, known_version)
    return content
