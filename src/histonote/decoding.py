"""Bytes to text, in the encodings that hospitals' systems and spreadsheets save."""

import codecs
import logging
import re
from pathlib import Path

from histonote.errors import InputError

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
