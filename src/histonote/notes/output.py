"""The output formats of `sections`."""

import functools
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from histonote.errors import printable
from histonote.io import pages
from histonote.io.storage import check_replaceable, writing
from histonote.notes.headings import Heading, Section, SectionedNote, headings_of

_JSON_START = r'\{"id": ".*"headings": \[(?:\]|\{"start": \d+, [^}]*"loinc")'
_TOC_START = r"\S.*\r?\n(?:(?:  ){1,2}\S[^:\n]*\n)+(?:\Z|\S.*\r?\n  )"


def _as_toc(note: SectionedNote) -> str:
    lines = ["  " * each.level + printable(" ".join(each.text.split())) for each in note.headings]
    return "\n".join([printable(note.id), *(lines or ["  (no headings)"])]) + "\n"


def _as_json_line(note: SectionedNote) -> str:
    """Where the offsets cannot point into the input, the line has the text too."""
    text = {"text": _blanked(note)} if note.converted else {}
    return json.dumps({**_about(note), **text, "headings": [*map(_fields, note.headings)]}) + "\n"


def _blanked(note: SectionedNote) -> str:
    """The text with spaces in place of its dropped sections, so that the offsets hold."""
    pieces, done = [], 0
    for section in note.dropped:
        pieces += [note.text[done : section.start], " " * len(section.text)]
        done = section.end
    return "".join(pieces) + note.text[done:]


def _about(note: SectionedNote) -> dict[str, str]:
    return {"id": note.id, **note.metadata, **({"kind": note.kind} if note.kind else {})}


def _fields(heading: Heading, shift: int = 0) -> dict[str, object]:
    return {
        "start": heading.start + shift,
        "end": heading.end + shift,
        "level": heading.level,
        "text": heading.text,
        "category": heading.category,
        "loinc": heading.loinc,
    }


def _as_corpus_line(note: SectionedNote) -> str:
    """The kept text as a note of its own, with offsets into that. Nothing, if none is kept."""
    sections, headings, length = note.sections, [], 0
    for section in sections:
        headings += [_fields(each, length - section.start) for each in headings_of([section])]
        length += len(section.text)
    text = "".join(section.text for section in sections)
    line = json.dumps({**_about(note), "text": text, "headings": headings}) + "\n"
    return line if text.strip() else ""


def _kept_text(note: SectionedNote) -> str:
    return "".join(section.text for section in note.sections)


def _as_text(notes: Iterable[SectionedNote]) -> Iterator[str]:
    """The kept text, unchanged, with an empty line between two notes."""
    gap = ""
    for text in filter(str.strip, map(_kept_text, notes)):
        yield gap + text + ("" if text.endswith(("\n", "\r")) else "\n")
        gap = "\n"


def _as_html(notes: Iterable[SectionedNote]) -> Iterator[str]:
    pieces = pages.render("notes.html", notes=notes, runs=_runs)
    while chunk := list(itertools.islice(pieces, 512)):
        yield "".join(chunk)


def _runs(section: Section) -> Iterator[tuple[str, Heading | None]]:
    """The section's text, cut into its headings and what lies between them."""
    done = 0
    for part in (section, *section.subsections):
        if heading := part.heading:
            yield section.text[done : heading.start - section.start], None
            yield heading.text, heading
            done = heading.end - section.start
    yield section.text[done:], None


def check_output(path: Path, notes: Iterable[SectionedNote]) -> None:
    """Refuse to replace a file that is not an earlier output, in any format, for these notes."""
    if path.is_file():
        with writing(path), path.open(encoding="utf-8", errors="replace") as file:
            first_line = file.read(1000).strip().partition("\n")[0].strip()
        # The format `text` has no mark of its own, but its first line is taken from a note.
        if len(first_line) < 4 or not any(first_line in note.text for note in notes):
            check_replaceable(path, f"{pages.PAGE_START}|{_JSON_START}|{_TOC_START}")


def default_format(output: object) -> str:
    suffix = Path(output).suffix.lower() if isinstance(output, str | os.PathLike) else ""
    return {".jsonl": "jsonl", ".html": "html"}.get(suffix, "toc")


FORMATS: dict[str, Callable[[Iterable[SectionedNote]], Iterable[str]]] = {
    "toc": functools.partial(map, _as_toc),
    "jsonl": functools.partial(map, _as_json_line),
    "text": _as_text,
    "corpus": functools.partial(map, _as_corpus_line),
    "html": _as_html,
}
