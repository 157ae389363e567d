"""A report's labels with the words behind them, and their file, `labels.evidence.jsonl`."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pydantic

from histonote.errors import InputError, first_problem
from histonote.io.storage import check_version
from histonote.scheme import Label

FORMAT_VERSION = 1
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
class Reading:
    """What one text says."""

    labels: Mapping[str, Label]
    """The known labels only, in the scheme's order."""
    evidence: tuple[Evidence, ...]
    """In reading order. Each known label has some that counted."""
    contradictions: tuple[str, ...] = ()
    """A sentence for each, which names labels and quotes nothing. Those labels are unknown."""


@dataclass(frozen=True, slots=True)
class LabelledReport:
    id: str
    reading: Reading


_READING = pydantic.TypeAdapter(Reading)
_FIELDS = [field.name for field in dataclasses.fields(Evidence)]


def evidence_path(labels: Path) -> Path:
    """Where the evidence for the table `labels` lies."""
    return labels.with_suffix(".evidence.jsonl")


def evidence_line(report: LabelledReport) -> str:
    reading = report.reading
    record = {
        "format_version": FORMAT_VERSION,
        "id": report.id,
        "labels": reading.labels,
        "evidence": [{name: getattr(each, name) for name in _FIELDS} for each in reading.evidence],
        "contradictions": reading.contradictions,
    }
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
