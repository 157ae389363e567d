"""A report's fields: organ, side, size, stage, margins, biomarkers and so on.

A scheme says which fields there are and in what words, and `READERS` has a reader for each kind.
"""

from collections.abc import Callable, Sequence

from histonote.reports.diagnosis import Claim
from histonote.reports.evidence import FieldValue
from histonote.reports.fields import histology, results, site, size, staging
from histonote.reports.fields.case import Candidate, Case
from histonote.reports.report import Report
from histonote.scheme import FieldDefinition, FieldKind

READERS: dict[FieldKind, Callable[[Case, str, FieldDefinition], Candidate | None]] = {
    "organ": site.organ,
    "location": site.location,
    "morphology": histology.morphology,
    "size": size.size,
    "grade": histology.grade,
    "pattern_percent": histology.pattern_percent,
    "iaslc_grade": histology.iaslc,
    "pt": staging.category,
    "pn": staging.category,
    "pm": staging.category,
    "stage_prefix": staging.prefix,
    "stage": staging.stage,
    "margins": results.margins,
    "presence": results.presence,
    "marker": results.marker,
    "percent": results.percent,
}


def read_fields(report: Report, claims: Sequence[Claim]) -> dict[str, FieldValue]:
    """The fields that the report states, in the scheme's order."""
    case, values = Case(report, claims), {}
    for name, field in report.scheme.fields.items():
        applies = field.any_organ or not case.is_foreign
        if applies and (found := READERS[field.kind](case, name, field)):
            values[name] = FieldValue(found.value, *report.search.span(found.start, found.end))
    return values
