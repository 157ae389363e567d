"""What every reader takes and gives. A note may arrive in pieces: lines, sections or versions."""

import enum
import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from histonote.errors import InputError

MAX_NOTE_CHARS = 16_000_000
"""About five thousand pages."""


class Columns(NamedTuple):
    """The columns of a table, or the keys of JSON objects, that the user has named."""

    id: str
    text: str
    metadata: tuple[tuple[str, str], ...] = ()
    """Pairs of our name and the user's."""
    required: bool = True
    """Whether a table that lacks one of those is refused. If not, the usual names are tried."""


class Source(NamedTuple):
    """An open file, or a member of an archive."""

    file: io.BufferedReader
    name: str
    """For messages."""
    id: str
    """The file's name without its extension, for a note that states no id."""
    columns: Columns


class Status(enum.IntEnum):
    """Of a message from a laboratory system."""

    PRELIMINARY = 0
    FINAL = 1
    ADDENDUM = 2
    CORRECTED = 3
    CANCELLED = 4


class Piece(NamedTuple):
    source: str
    """The file, and the row or message."""
    id: str
    text: str | InputError
    """An error spoils the whole note, as the lost piece may be the one that says "no"."""
    metadata: Mapping[str, str] = {}
    headings: object = None
    """As the row gives them. They point into its text, which is so neither cleaned nor joined."""
    line: float | None = None
    section: str = ""
    version: float = 0
    time: str = ""
    """Digits, from the year down."""
    status: Status | None = None
    """Only a message has one."""
    kind: str = ""
    """A row's type of note, or a message's test. A correction replaces only its own test."""
    whole_file: bool = False
    stored: object = None
    """The cell or the file that the text comes from, if it is a single one."""
    patients: Mapping[str, str] = {}
    """A row's cells that may name its patient, by column. The first is the one in `metadata`."""


def too_long(source: Path | str) -> InputError:
    cause = f"is longer than the {MAX_NOTE_CHARS:,} characters that a note may have"
    return InputError(source, cause, "split it into its notes")


def sortable_time(stated: str) -> str:
    """The digits of a time that starts with its year. In 01/02/2024 the month is not known."""
    return re.sub(r"\D", "", stated[:19])[:14] if re.match(r"(19|20)\d\d", stated) else ""


ACCESSION = re.compile(r"[A-Z]{1,4}-?\d{2,4}[-/]\d+")
"""A pathology laboratory's usual form of id, such as S21-1234."""
ADDENDUM = re.compile(r"\W*(?:addend|amend|supplement|corrected|correction|revised)", re.I)
"""The start of a text, or a section's name."""
SECTION = re.compile(
    r"diagnos|history|indication|clinical|gross|macro|micro|comment|synoptic|conclusion|impression"
    r"|findings|interpretation|addend|amend|supplement|frozen|intra.?op|immuno|molecular"
    r"|(?<![a-z])(?:(?:clin|f|final)?[dh]x|hist|ihc|final)(?![a-z])",
    re.I,
)
"""Found in the name of a report's section."""
_TITLE = re.compile(
    r"(?i)\s*(?:(?:diagnos[ie]s|history|indications?|clinical|gross|m[ai]cro(?:scop\w+)?|comments?"
    r"|conclusions?|impression|findings|interpretation|addendum|frozen|section|final|description"
    r"|patholog\w+|details|information|examination|(?:pre|post|intra)-?op\w*|and)\b[ :/&]*){1,4}\s*"
)
HEADING = re.compile(r"\s*([A-Za-z][A-Za-z /]{2,40}:|[A-Z][.):] )")
"""A section's or a specimen's, at the start of a text."""

LOINC_SECTIONS = {
    "22633-2": "Specimen",
    "22634-0": "Gross description",
    "22635-7": "Microscopic description",
    "22636-5": "Clinical history",
    "22637-3": "Final diagnosis",
    "22638-1": "Comment",
    "22639-9": "Addendum",
    "35265-8": "Addendum",
}
"""LOINC's codes for the sections of a pathology report, which registries' feeds use."""

_STATED_PATIENT = re.compile(
    r"\b(?:(?:mrn|patient id)(?: ?(?:no|number|#))?"
    r"|(?:med(?:ical|\.)? rec(?:ord|\.)?|nhs|hospital|unit|patient) ?(?:no|number|#))"
    r"[ \t.:#]+(\d{3} \d{3} \d{4}|(?=[\w-]{3})[a-z-]*\d[\w-]*)",
    re.I,
)
_HEADER_CHARS = 1500
_STATED_ACCESSION = re.compile(
    rf"\b(?:accession|case|lab|path(?:ology)?)[ .]*(?:no|number|id|#)?[ .:#]+({ACCESSION.pattern})",
    re.I,
)


def stated_ids(text: str) -> tuple[str, str]:
    """The accession number and the patient's record number above a report's first section."""
    first = re.search(r"^\W*(?:clinical|history|(?:final )?diagnos|gross)", text, re.I | re.M)
    header = text[: min(_HEADER_CHARS, first.start() if first else len(text))]
    header = re.sub(r"(?i)\b(?:outside|previous|prior|referring|related|see)\b.*", "", header)
    accession, patient = (each.search(header) for each in (_STATED_ACCESSION, _STATED_PATIENT))
    is_blanked = not patient or len(set(patient[1]) - set("- ")) == 1  # as 0000000
    return accession[1] if accession else "", patient[1] if patient and not is_blanked else ""


def with_header_ids(header: str, text: str) -> str:
    """Put above a document's text the lines of its page header that name its case or patient."""
    lines = (line for line in header.split("\n") if any(stated_ids(line)) and line not in text)
    return "\n".join([*dict.fromkeys(lines), text])


def is_section_title(text: str) -> bool:
    """Whether a text is only a section's name, such as "Final diagnosis:"."""
    return bool(_TITLE.fullmatch(text) and SECTION.search(text))


def likeliest_accession(ids: Iterable[object]) -> str:
    """The first id that has the usual form, or else the first. Others number orders or messages."""
    stated = [str(each) for each in ids if each]
    return next(filter(ACCESSION.match, stated), stated[0] if stated else "")


def with_specimen(text: str, names: Iterable[str]) -> str:
    """Without its specimen, "Adenocarcinoma" of the colon would be taken for the lung's."""
    words = (name for name in dict.fromkeys(names) if re.search(r"[^\W\d_]{4}", name))
    specimen = ", ".join(name for name in words if name.casefold() not in text.casefold())
    return with_titles([("Specimen", specimen), ("", text)]) if specimen and text else text


def check_one_report(text: str, source: str) -> str:
    """Return a document's text, unless several accession numbers each head a diagnosis."""
    _, *parts = _STATED_ACCESSION.split(text)
    pairs = zip(parts[::2], parts[1::2], strict=True)
    own = re.compile(r"^[ \t]*(?:final |pathologic\w* )*diagnos[ie]s\b", re.I | re.M)
    if (count := len({name for name, rest in pairs if own.search(rest)})) > 1:
        cause = f"holds the reports of {count} accession numbers"
        raise InputError(source, cause, "export one file or one row for each report")
    return text


_WRITTEN_OUT = {
    r"F?DX|FD|FINAL ?(?:DX)?|FIN|DIAG|CONCLUSION": "FINAL DIAGNOSIS",
    r"(?:CLIN(?:ICAL)? ?|RELEVANT )?(?:HX|HIST)|CLIN(?:ICAL)?|CLIN ?(?:DX|INFO)|CHX?|CI": (
        "CLINICAL HISTORY"
    ),
    r"(?:REFERRING|BILLING|ADMI\w+|ENCOUNTER|ORDER|VISIT|WORKING|SUBMITTED) (?:DX|DIAGNOSIS)": (
        "CLINICAL DIAGNOSIS"
    ),
    r"GROSS(?: OBSERVATION)?|GDT?|MACRO": "GROSS DESCRIPTION",
    r"MICRO|MICROSCOPIC OBSERVATION|MDT": "MICROSCOPIC DESCRIPTION",
    r"SUPPLEMENTAL REPORTS?|ADDENDUM \d+|ADDENDA|ADT": "ADDENDUM",
}


def with_titles(sections: Iterable[tuple[str, str]]) -> str:
    """Join named texts. Each name becomes a heading, unless its text starts with that heading."""
    parts = []
    for name, text in sections:
        title = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|[\W_]+", " ", name).strip().upper()
        title = re.sub(r"^PATH(?:OLOGY)? REPORT | TEXT$", "", title)
        title = next((v for k, v in _WRITTEN_OUT.items() if re.fullmatch(k, title)), title)
        title = re.sub(r"\bHX\b", "HISTORY", re.sub(r"\bDX\b", "DIAGNOSIS", title))
        if text.strip():
            own = not title or re.match(rf"\s*{re.escape(title)} *[:\r\n]", text, re.I)
            parts.append(text.strip("\r\n") if own else f"{title}:\n{text.strip()}")
    return "\n\n".join(parts)
