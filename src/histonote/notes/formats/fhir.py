"""Read FHIR's DiagnosticReport and DocumentReference, alone or with the rest of their bundle."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from histonote.errors import InputError
from histonote.notes.formats.documents import attachment_text, from_base64
from histonote.notes.formats.markup import html_text, plain_text
from histonote.notes.formats.pieces import (
    ACCESSION,
    SECTION,
    Piece,
    Status,
    sortable_time,
    with_specimen,
    with_titles,
)

Resource = dict[str, Any]
_Find = Callable[[str], Resource]
"""From a reference to its resource, which is empty if the file does not hold it."""

_REPORTS = ("DiagnosticReport", "DocumentReference")
_STATUS = {
    **dict.fromkeys(("registered", "partial", "preliminary", "superseded"), Status.PRELIMINARY),
    **dict.fromkeys(("amended", "corrected", "replaces"), Status.CORRECTED),
    **dict.fromkeys(("appended", "appends"), Status.ADDENDUM),
    **dict.fromkeys(("cancelled", "entered-in-error"), Status.CANCELLED),
}


def read_resource(
    resource: Resource, place: str, find: _Find = lambda _: {}
) -> Iterator[Piece | InputError]:
    """Resources that are not reports, such as a Patient, give nothing."""
    try:
        if resource["resourceType"] == "Bundle":
            yield from read_entries(resource.get("entry", ()), place)
        elif resource["resourceType"] in _REPORTS:
            yield _report(resource, place, find)
    except (AttributeError, TypeError, KeyError):
        yield InputError(place, "is not a valid FHIR resource", "export it again")


def read_entries(entries: Iterable[Any], place: str) -> Iterator[Piece | InputError]:
    """A report may refer to any entry of its bundle, so all are set aside first, out of memory."""
    import sqlite3

    with contextlib.closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.execute("CREATE TABLE entries (url, name, kind, resource)")
        for entry in entries:
            resource = entry.get("resource") if isinstance(entry, dict) else None
            kind, name = (
                map(resource.get, ("resourceType", "id"))
                if isinstance(resource, dict)
                else ("", "")
            )
            url = entry.get("fullUrl") if kind else ""
            row = (
                ascii(url),
                ascii(f"{kind}/{name}"),
                ascii(kind),
                json.dumps(resource, default=str),
            )
            database.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", row)
        database.executescript("CREATE INDEX u ON entries (url); CREATE INDEX n ON entries (name)")

        def find(reference: str) -> Resource:
            query = "SELECT resource FROM entries WHERE url = ? OR name = ?"
            row = database.execute(
                query, (ascii(reference), ascii(_relative(reference)))
            ).fetchone()
            return json.loads(row[0]) if row else {}

        query = "SELECT rowid, resource FROM entries WHERE kind IN (?, ?, ?)"
        for number, text in database.execute(query, list(map(ascii, (*_REPORTS, "Bundle")))):
            yield from read_resource(json.loads(text), f"{place}, entry {number}", find)


def _relative(reference: str) -> str:
    """Patient/7, from https://host/fhir/Patient/7/_history/2."""
    return "/".join(reference.partition("/_history/")[0].split("/")[-2:])


def _report(report: Resource, place: str, in_bundle: _Find) -> Piece:
    contained = {f"#{each.get('id')}": each for each in report.get("contained", ())}

    def find(reference: str) -> Resource:
        return contained.get(reference) or (in_bundle(reference) if reference else {})

    specimens = [each | find(each.get("reference", "")) for each in report.get("specimen", ())]
    related = [each.get("identifier", {}) for each in report.get("context", {}).get("related", ())]
    own = [*report.get("identifier", ()), report.get("masterIdentifier", {})]
    names = (
        _identifier([*own, *related], "ACSN"),
        *(each.get("accessionIdentifier", {}).get("value") for each in specimens),
        *(each["value"] for each in own if ACCESSION.fullmatch(str(each.get("value")))),
        _identifier(own, "FILL", "PLAC", ""),
        report.get("id"),
    )
    if not (name := next(filter(None, names), None)):
        return Piece(place, "", InputError(place, "has no identifier or id", "export it with one"))
    relations = [each.get("code") for each in report.get("relatesTo", ())]
    stated = (report.get("status"), *relations, report.get("docStatus"))
    status = next((_STATUS[s] for s in stated if isinstance(s, str) and s in _STATUS), Status.FINAL)
    text: str | InputError
    try:
        text = "" if status is Status.CANCELLED else _text(report, place, find)
        if len(specimens) == 1:  # or the text names them
            site = _concept(specimens[0].get("collection", {}).get("bodySite", {}))
            text = with_specimen(text, [site, specimens[0].get("display", "")])
    except InputError as error:
        text = error
    patient = _patient(report.get("subject", {}), find)
    return Piece(
        place,
        str(name),
        text,
        {"patient_id": patient} if patient else {},
        time=sortable_time(report.get("issued") or report.get("date") or ""),
        status=status,
        kind=_concept(report.get("code") or report.get("type") or {}),
    )


def _identifier(identifiers: list[Resource], *types: str) -> str | None:
    """The value of the first that has one of the `types`, in their order. "" is any type."""
    for wanted in types:
        for each in identifiers:
            codes = [coding.get("code") for coding in each.get("type", {}).get("coding", ())]
            codes += ["ACSN"] * ("accession" in f"{each.get('system')} {each.get('type')}".lower())
            if each.get("value") and wanted in ("", *codes):
                return str(each["value"])
    return None


def _patient(subject: Resource, find: _Find) -> str:
    reference = subject.get("reference", "")
    known = [*find(reference).get("identifier", ()), subject.get("identifier", {})]
    own_id = "" if reference.startswith("#") else _relative(reference).rpartition("/")[2]
    return _identifier(known, "MR", "") or own_id.removeprefix("urn:uuid:")


def _concept(concept: Resource) -> str:
    names = (coding.get("display") or coding.get("code") for coding in concept.get("coding", ()))
    return str(concept.get("text") or next(filter(None, names), ""))


def _text(report: Resource, place: str, find: _Find) -> str:
    """The report as it was issued, or else its parts, or else its narrative."""
    forms = [
        *report.get("presentedForm", ()),
        *(c["attachment"] for c in report.get("content", ())),
    ]
    failure = None
    try:
        if text := _attached(forms, place, find):
            return text
    except InputError as error:
        failure = error
    results = [find(each.get("reference", "")) for each in report.get("result", ())]
    sections = [_observation(each) for each in results if each.get("status") not in _WITHDRAWN]
    coded = "\n".join(map(_concept, report.get("conclusionCode", ())))
    sections.append(("Conclusion", report.get("conclusion") or coded))
    text = with_titles((name, plain_text(value, place)) for name, value in sections)
    narrative = html_text(report.get("text", {}).get("div", ""))
    if len(narrative) > len(text) and (SECTION.search(narrative) or not forms):
        text = narrative
    is_partial = text != narrative and not all(results)  # the missing one may be the diagnosis
    if not text or ((failure or is_partial) and not sections[-1][1]):
        cause = "its report, or some of its results, are only referred to"
        raise failure or InputError(place, cause, "export it with its attachments included")
    return text


_WITHDRAWN = ("cancelled", "entered-in-error")


def _attached(forms: list[Resource], place: str, find: _Find) -> str:
    """A report may be attached in several formats. Those of the easiest one are read."""
    files = [{**find(form.get("url", "")), **form} for form in forms]
    kinds = [(each.get("contentType", ""), each["data"]) for each in files if each.get("data")]

    def effort(kind: str) -> int:
        easy = ("plain", "html", "rtf", "xml", "pdf")
        return next((rank for rank, word in enumerate(easy) if word in kind), len(easy))

    best = min((effort(kind) for kind, _ in kinds), default=None)
    chosen = (from_base64(data, place) for kind, data in kinds if effort(kind) == best)
    return "\n\n".join(attachment_text(data, place) for data in chosen).strip()


def _observation(observation: Resource) -> tuple[str, str]:
    """The name of its section, and its text."""
    name, value = _concept(observation.get("code", {})), _value(observation)
    parts = [
        (_concept(each.get("code", {})), _value(each)) for each in observation.get("component", ())
    ]
    if value and (genes := [said for part, said in parts if _GENE.match(part)]):
        # The components only say which variant was looked for. The value says whether it is there.
        variant = " ".join(
            [", ".join(genes), *(said for part, said in parts if _CHANGE.search(part))]
        )
        return (
            "Synoptic report",
            f"{variant} mutation: {re.sub('(?i)no call', 'Indeterminate', value)}",
        )
    lines = [f"{part}: {said}" for part, said in parts if said]
    is_field = (value or lines) and "valueString" not in observation and not SECTION.search(name)
    if is_field:
        return "Synoptic report", "\n".join([f"{name}: {value}".rstrip(), *lines])
    return name, "\n".join(filter(None, [value, *lines]))


_GENE = re.compile(r"gene(?: studied| name| symbol|$)|48018-6", re.I)
_CHANGE = re.compile(r"(?:amino acid|dna) change(?! type)|hgvs|48004-6|48005-3", re.I)


def _value(observation: Resource) -> str:
    """The value of an observation, or of one of its components, in words."""
    if isinstance(answer := observation.get("valueBoolean"), bool):
        return "Yes" if answer else "No"
    low, high = (_amount(observation.get("valueRange", {}).get(end, {})) for end in ("low", "high"))
    return str(
        observation.get("valueString")
        or _concept(observation.get("valueCodeableConcept", {}))
        or _amount(observation.get("valueQuantity", {}))
        or (f"{low} - {high}" if low and high else f">={low}" if low else high and f"<={high}")
        or observation.get("valueInteger", "")
    )


def _amount(quantity: Resource) -> str:
    unit = quantity.get("unit") or quantity.get("code", "")
    stated = f"{quantity.get('comparator', '')}{quantity.get('value')} {unit}".strip()
    return stated if "value" in quantity else ""
