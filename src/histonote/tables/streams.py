"""Opening a file of any size, to read it line by line."""

import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from histonote.decoding import HEAD_BYTES, decode_western, encoding_of
from histonote.errors import InputError, unreadable

MAX_ROW_BYTES = 32_000_000
"""Of a line of JSON, or a row of delimited text."""
_GIVEN_UP_BYTES = 10 * MAX_ROW_BYTES


class Lines(Iterator[str]):
    """A file's lines with their ends. What is cut from them must go through `decode`.

    UTF-8 and Windows-1252 pass as Latin-1, byte for byte. Each cell is then decoded by itself, so
    that exports joined from several systems are read right.
    """

    def __init__(self, file: io.BufferedReader, path: Path) -> None:
        self._path, self._encoding = path, encoding_of(file.peek(HEAD_BYTES), path)
        self._text = io.TextIOWrapper(file, self._encoding or "latin-1", "replace", newline="")
        self.mark = "\ufeff" if self._encoding else "\xef\xbb\xbf"
        """A byte order mark, as a line has it. Joined files keep theirs."""

    def __next__(self) -> str:
        """Of a line that is too long, only the first `MAX_ROW_BYTES`."""
        line = rest = self._text.readline(MAX_ROW_BYTES)
        if not line:
            raise StopIteration
        length = len(line)
        while length >= MAX_ROW_BYTES and rest and not rest.endswith(("\n", "\r")):
            length += len(rest := self._text.readline(1 << 20))
            if length > _GIVEN_UP_BYTES:
                raise row_too_long(self._path)
        return line

    def decode(self, raw: str, source: Path | str) -> str:
        if self._encoding or raw.isascii():
            return raw
        return decode_western(raw.encode("latin-1"), source)


def row_too_long(source: Path | str) -> InputError:
    cause = f"a row is longer than the limit of {MAX_ROW_BYTES / 1e6:g} MB"
    return InputError(source, cause, "split it, or look for a missing quote or line break")


@contextlib.contextmanager
def open_stream(path: Path) -> Iterator[io.BufferedReader]:
    """The file's bytes, unpacked if it is gzipped."""
    try:
        with cast(io.BufferedReader, path.open("rb", HEAD_BYTES)) as file:
            if file.peek(2).startswith(b"\x1f\x8b"):
                yield io.BufferedReader(cast(io.RawIOBase, gzip.GzipFile(fileobj=file)), HEAD_BYTES)
            else:
                yield file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(path, "is a damaged or cut gzip archive", "copy it again") from error
    except OSError as error:
        raise unreadable(path, error) from error
