"""A sectioned note as text, for people and for programs."""

import dataclasses
import json
from collections.abc import Callable

from histonote.errors import printable
from histonote.text.headings import SectionedNote


def as_toc(note: SectionedNote) -> str:
    lines = ["  " * each.level + printable(" ".join(each.text.split())) for each in note.headings]
    return "\n".join([printable(note.id), *(lines or ["  (no headings)"])]) + "\n"


def as_json_line(note: SectionedNote) -> str:
    headings = [dataclasses.asdict(heading) for heading in note.headings]
    return json.dumps({"id": note.id, "headings": headings}) + "\n"


FORMATS: dict[str, Callable[[SectionedNote], str]] = {"toc": as_toc, "jsonl": as_json_line}
