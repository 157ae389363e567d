"""Reading text files: whole, line by line, or as TOML."""

import codecs
import contextlib
import gzip
import io
import logging
import re
import tomllib
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from histonote.errors import InputError, unreadable
from histonote.io.storage import check_version

log = logging.getLogger(__name__)

_BOMS = (  # UTF-32's little-endian mark starts with UTF-16's, so it comes first
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SIGNATURES = {
    b"%PDF-": "a PDF",
    b"{\\rtf": "rich text (RTF)",
    b"PK\x03\x04": "a zip archive or an Office document",
    b"\xd0\xcf\x11\xe0": "an old Office document",
    b"\x1f\x8b": "a gzip archive",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"II*\x00": "an image",
    b"MM\x00*": "an image",
}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_RUN_OF_HIGH_BYTES = re.compile(rb"[\x80-\xff]{3,}")
HEAD_BYTES = 1 << 16


def encoding_of(head: bytes, path: Path) -> str | None:
    """From a file's first bytes: its encoding, or None for one that `decode_western` reads.

    Raises where the file is not text at all.
    """
    for signature, kind in _SIGNATURES.items():
        if head.startswith(signature):
            raise _not_text(path, kind)
    start = head[:4096]
    wide = _wide_encoding(start)
    sample = start.decode(wide or "latin-1", errors="replace").rstrip("\x00")
    if len(_CONTROL.findall(sample)) > max(2, len(sample) // 50) or (start and not any(start)):
        raise _not_text(path, "binary data")
    return wide or _other_alphabet(head[:HEAD_BYTES], path)


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _BOMS:
        if head.startswith(mark):
            return encoding
    # Without a mark, UTF-16 is valid UTF-8 too. Latin letters give it away by their zero bytes.
    even, odd, pairs = head[0::2].count(0), head[1::2].count(0), len(head) // 2
    if max(even, odd) > pairs / 2 and min(even, odd) <= pairs / 20:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _other_alphabet(head: bytes, path: Path) -> str | None:
    """A detector misjudges short Western texts, so it is asked only where words are non-ASCII."""
    if head.isascii() or _is_mostly_utf8(head.decode(errors="replace")):
        return None
    if sum(map(len, _RUN_OF_HIGH_BYTES.findall(head))) <= len(head) / 10:
        return None
    import charset_normalizer

    whole_lines = head.rpartition(b"\n")[0] if len(head) == HEAD_BYTES else b""
    if (guess := charset_normalizer.from_bytes(whole_lines or head).best()) is None:
        raise _not_text(path, "in no known encoding")
    log.warning("%s: read as %s, a guess; save it as UTF-8 to be sure.", path, guess.encoding)
    return guess.encoding


def _is_mostly_utf8(mended: str) -> bool:
    return len(mended.encode("ascii", "ignore")) + 2 * mended.count("\ufffd") <= len(mended)


def decode(data: bytes, path: Path) -> str:
    """A whole file's text, without its byte order mark, and with its line ends unchanged."""
    encoding = encoding_of(data, path)
    if encoding is None:
        return decode_western(data.removeprefix(codecs.BOM_UTF8), path)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise _not_text(path, f"damaged {encoding.upper()}") from error


def decode_western(data: bytes, source: Path | str) -> str:
    """UTF-8 if it is that but for a few damaged bytes, and else Windows-1252."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        mended = data.decode(errors="replace")
    if not _is_mostly_utf8(mended):
        return data.decode("cp1252", errors="replace")
    log.warning("%s: is UTF-8 with damaged bytes, which are read as U+FFFD.", source)
    return mended


def _not_text(source: Path | str, kind: str) -> InputError:
    return InputError(source, f"is not plain text (it is {kind})", "export it as UTF-8 text")


MAX_BYTES = 1 << 20
# tomllib's memory grows with the square of a key's depth.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){16}""")


def read_toml(path: Path, known_version: int, remedy: str) -> dict[str, Any]:
    """The file's content without its `format_version`, which is 1 where it states none."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise unreadable(path, error) from error
    if len(data) > MAX_BYTES:
        cause = f"is larger than the {MAX_BYTES >> 20} MiB that a TOML file may have"
        raise InputError(path, cause, "check that it is the right file")
    # Text that is pasted from a web page brings no-break spaces, which nobody can see to remove.
    text = re.sub(r"\r\n?", "\n", decode(data, path)).replace("\xa0", " ")
    if _DEEP_KEY.search(text):
        raise InputError(path, "has a key with over 16 parts", remedy)
    try:
        content = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(path, f"is not valid TOML ({str(error)[:200]})", remedy) from error
    version = content.pop("format_version", 1)
    if type(version) is not int or version < 1:
        raise InputError(path, "its format_version is no whole number from 1", "remove that line")
    check_version(path, version, known_version)
    return content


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
