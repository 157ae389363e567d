"""Reading the shipped vocabulary file, and checking a user's."""

import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

from histonote.errors import InputError
from histonote.toml_files import read_toml

FORMAT_VERSION = 1

_LISTS = ("modifiers", "subtitles", "synoptic_fields", "synoptic_words", "fields", "sentence_words")
_TABLES = {"titles": list, "keywords": list, "loinc": str}


def read_shipped() -> dict[str, Any]:
    return tomllib.loads(
        resources.files(__package__).joinpath("vocabulary.toml").read_text("utf-8")
    )


def read_additions(path: Path) -> dict[str, Any]:
    remedy = 'write lines such as wound_care = ["dressings"] below a line [titles]'
    file = read_toml(path, FORMAT_VERSION, remedy)
    for name, value in file.items():
        if name not in (*_LISTS, *_TABLES):
            known = ", ".join((*_TABLES, *_LISTS))
            raise InputError(path, f"has the unknown key {name[:40]}", f"use only {known}")
        if not _is_well_formed(name, value):
            raise InputError(path, f"its {name} has the wrong form", remedy)
    return file


def _is_well_formed(name: str, value: object) -> bool:
    def holds(kind: type, item: object) -> bool:
        texts = item if isinstance(item, list) else [item]
        return isinstance(item, kind) and all(isinstance(text, str) for text in texts)

    if name in _LISTS:
        return holds(list, value)
    return isinstance(value, dict) and all(holds(_TABLES[name], item) for item in value.values())
