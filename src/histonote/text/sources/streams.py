"""Opening a text file of any size and encoding, to read it line by line."""

import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from histonote.decoding import HEAD_BYTES, decode_narrow, sniff
from histonote.errors import InputError
from histonote.text.sources.records import MAX_NOTE_BYTES


class Lines(Iterator[str]):
    """A file's lines with their ends. What is cut from them must go through `decode`.

    Files in encodings based on ASCII pass as Latin-1, byte for byte. Each note is then decoded by
    itself, so that exports joined from several systems are read right.
    """

    def __init__(self, file: io.BufferedReader, path: Path) -> None:
        self._wide = sniff(file.peek(HEAD_BYTES)[:HEAD_BYTES], path)
        self._text = io.TextIOWrapper(file, self._wide or "latin-1", errors="replace", newline="")
        self.mark = "\ufeff" if self._wide else "\xef\xbb\xbf"
        """A byte order mark, as a line has it. Joined files keep theirs."""

    def __next__(self) -> str:
        """Of a line that no note could fill, only the first `MAX_NOTE_BYTES`."""
        line = rest = self._text.readline(MAX_NOTE_BYTES)
        if not line:
            raise StopIteration
        while len(line) == MAX_NOTE_BYTES and rest and not rest.endswith(("\n", "\r")):
            rest = self._text.readline(1 << 20)
        return line

    def decode(self, raw: str, source: Path | str) -> str:
        return raw if self._wide or raw.isascii() else decode_narrow(raw.encode("latin-1"), source)


@contextlib.contextmanager
def open_stream(path: Path) -> Iterator[io.BufferedReader]:
    """The file's bytes, unpacked if it is gzipped."""
    with path.open("rb") as file:
        if not file.peek(2).startswith(b"\x1f\x8b"):
            yield file
            return
        try:
            yield io.BufferedReader(cast(io.RawIOBase, gzip.GzipFile(fileobj=file)))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(path, "is a damaged or cut gzip archive", "copy it again") from error
