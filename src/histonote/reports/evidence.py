"""A report's labels with the words behind them, and their file, `labels.evidence.jsonl`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pydantic

from histonote.errors import InputError, first_problem
from histonote.io.storage import check_version
from histonote.scheme import Label

FORMAT_VERSION = 1
SIBLINGS = ("specimens", "fields", "blocks")
"""The other tables that go with `labels.csv`."""
BLOCK_LABEL = "tumour_{}"
"""The column of a label in the table of blocks. A scheme may have a label named `tumour`."""
_REMEDY = "run `histonote label` again"


@dataclass(frozen=True, slots=True)
class Evidence:
    """What some words of a report say about one label."""

    label: str
    value: Label
    """What these words say, which need not be what the cell holds in the end."""
    start: int
    end: int
    """Code points into the unchanged text, end exclusive."""
    section: str
    """The kind of section that the words stand in, such as "diagnosis" or "history"."""
    cue: str
    """The words nearby that decided how these are read, such as "negative for"; or empty."""
    rule: str
    """Such as "stated", "negated" or "implied". docs/labels.md lists them."""
    counted: bool
    """False for words that were seen and set aside, such as those of the clinical history."""


@dataclass(frozen=True, slots=True)
class FieldValue:
    """A field's value, and the offsets of the words that give it."""

    value: int | float | str
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Specimen:
    """One part of a case."""

    id: str
    """Such as "A" or "2", or empty where the report gives it no letter or number."""
    site: str
    """Its anatomical site as the report names it, in lower case: "lung, left, wedge"."""
    start: int
    end: int
    """The offsets of its diagnosis."""
    labels: Mapping[str, Label]
    """The known labels of this specimen alone. Of separate tumours, those that all of them have."""
    tumours_differ: bool = False
    """It has separate tumours whose labels differ."""


@dataclass(frozen=True, slots=True)
class Block:
    """An entry of the report's block key."""

    specimen: str
    block: str
    """Such as "C3" or "2A"."""
    tumour: bool | None
    """None where the key does not tell."""
    start: int
    end: int
    labels: Mapping[str, Label] = field(default_factory=dict)
    """Those of its own tumour, where its specimen has several and the key names one."""


@dataclass(frozen=True, slots=True)
class Reading:
    """What one text says."""

    labels: Mapping[str, Label]
    """The known labels only, in the scheme's order."""
    evidence: tuple[Evidence, ...]
    """In reading order. Each known label has some that counted."""
    contradictions: tuple[str, ...] = ()
    """A sentence for each, which names labels and quotes nothing. Those labels are unknown."""
    fields: Mapping[str, FieldValue] = field(default_factory=dict)
    """The stated fields only, in the scheme's order."""
    specimens: tuple[Specimen, ...] = ()
    """Empty for a report that letters no specimen, unless its specimens or its tumours differ."""
    blocks: tuple[Block, ...] = ()
    other_organ: bool = False
    """The report as a whole is about an organ other than the scheme's."""

    def __repr__(self) -> str:
        labels = {name: label.value for name, label in self.labels.items()}
        fields = {name: each.value for name, each in self.fields.items()}
        return f"Reading(labels={labels}, fields={fields})"


@dataclass(frozen=True, slots=True)
class LabelledReport:
    id: str
    reading: Reading


_READING = pydantic.TypeAdapter(Reading)


def evidence_path(labels: Path) -> Path:
    """Where the evidence for the table `labels` lies."""
    return labels.with_suffix(".evidence.jsonl")


def text_path(labels: Path) -> Path:
    """Where the texts lie that were converted from another format."""
    return labels.with_suffix(".text.jsonl")


SAVED_AS = "histonote_labels"
"""The attribute of a DataFrame of labels that leads `cohort` to the tables beside its file."""


def sibling_path(labels: Path, table: str) -> Path:
    """Where one of the `SIBLINGS` of the table `labels` lies."""
    return labels.with_suffix(f".{table}.csv")


def evidence_line(report: LabelledReport) -> str:
    reading = _READING.dump_python(report.reading, mode="json")
    record = {"format_version": FORMAT_VERSION, "id": report.id, **reading}
    return json.dumps(record) + "\n"


def parse_evidence_line(line: str | bytes, path: Path) -> LabelledReport:
    """The inverse of `evidence_line`. `path` is for messages."""
    try:
        record = json.loads(line)
        check_version(path, int(record["format_version"]), FORMAT_VERSION)
        return LabelledReport(str(record["id"]), _READING.validate_python(record))
    except pydantic.ValidationError as error:
        raise InputError(path, f"is damaged ({first_problem(error)})", _REMEDY) from error
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise InputError(path, "holds a line that is not a report's evidence", _REMEDY) from error
