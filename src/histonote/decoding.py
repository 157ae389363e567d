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
_DECODED = re.compile(r"[^\x00-\x7f\ufffd]")
HEAD_BYTES = 4096


def sniff(head: bytes, path: Path) -> str | None:
    """From a file's first bytes: its UTF-16 or UTF-32 encoding, or None for one based on ASCII.

    Raises where the file is not text at all.
    """
    for signature, kind in _SIGNATURES.items():
        if head.startswith(signature):
            raise _not_text(path, kind)
    encoding = _wide_encoding(head)
    sample = head.decode(encoding or "latin-1", errors="replace").rstrip("\x00")
    if len(_CONTROL.findall(sample)) > max(2, len(sample) // 50) or (head and not any(head)):
        raise _not_text(path, "binary data")
    return encoding


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _BOMS:
        if head.startswith(mark):
            return encoding
    # Without a mark, UTF-16 is valid UTF-8 too. Latin letters give it away by their zero bytes.
    even, odd, pairs = head[0::2].count(0), head[1::2].count(0), len(head) // 2
    if max(even, odd) > pairs / 2 and min(even, odd) <= pairs / 20:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def decode(data: bytes, path: Path) -> str:
    """A whole file's text, without its byte order mark, and with its line ends unchanged."""
    encoding = sniff(data[:HEAD_BYTES], path)
    if encoding is None:
        return decode_narrow(data.removeprefix(codecs.BOM_UTF8), path)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise _not_text(path, f"damaged {encoding.upper()}") from error


def decode_narrow(data: bytes, source: Path | str) -> str:
    """UTF-8 if it is valid, else Windows-1252, unless the bytes look like another alphabet."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        pass
    mended = data.decode(errors="replace")
    if len(_DECODED.findall(mended)) >= mended.count("\ufffd"):
        log.warning("%s: is UTF-8 with damaged bytes, which are read as U+FFFD.", source)
        return mended
    # A detector misjudges short Western texts, so it is asked only where whole words are non-ASCII.
    if sum(map(len, _RUN_OF_HIGH_BYTES.findall(data))) > len(data) / 10:
        import charset_normalizer

        guess = charset_normalizer.from_bytes(data).best()
        if guess is None:
            raise _not_text(source, "in no known encoding")
        log.warning("%s: read as %s, a guess; save it as UTF-8 to be sure.", source, guess.encoding)
        return str(guess)
    return data.decode("cp1252", errors="replace")


def _not_text(source: Path | str, kind: str) -> InputError:
    return InputError(source, f"is not plain text (it is {kind})", "export it as UTF-8 text")
