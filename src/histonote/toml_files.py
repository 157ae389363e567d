"""The one reader of the TOML files that users write: schemes and vocabularies."""

import re
import tomllib
from pathlib import Path
from typing import Any

from histonote.decoding import decode
from histonote.errors import InputError, newer_format, unreadable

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
    if version > known_version:
        raise newer_format(path, version, known_version)
    return content
