"""Read HL7 v2 results (ORU) and documents (MDM), singly or in batches.

The segments are split here. The python-hl7 library logs a whole field when it meets an escape that
it does not know, and drops the text after a stray backslash.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from histonote.errors import InputError
from histonote.io.text import Lines
from histonote.notes.formats.documents import attachment_text, from_base64
from histonote.notes.formats.markup import plain_text
from histonote.notes.formats.pieces import (
    ACCESSION,
    LOINC_SECTIONS,
    SECTION,
    Piece,
    Source,
    Status,
    likeliest_accession,
    sortable_time,
    with_specimen,
    with_titles,
)

_START = re.compile(r"(?:MSH|FHS|BHS)([^\w\s])[^\w\s]{2,5}\1")
_FRAMING = "\x0b\x1c\x1a\0"
_TEXT_TYPES = ("TX", "FT", "ST", "")
_OWN_HEADING = re.compile(
    rf"(?im)^[a-z /]{{0,30}}(?:{SECTION.pattern})(?:[a-z /]{{0,20}}:|[a-z]* *$)"
)
# Where the accession number may stand, in order of preference.
_ACCESSION = (("SPM", 30), ("OBR", 3), ("ORC", 3), ("TXA", 15), ("OBR", 2))
_DOCUMENT = (("TXA", 13), ("TXA", 12))  # the one that it replaces or adds to, or else its own
_STATUS = {  # by OBR-25 or OBX-11, and for a document by its event
    **dict.fromkeys(("P", "R", "A", "I", "S"), Status.PRELIMINARY),
    **dict.fromkeys(("C", "T08", "T10"), Status.CORRECTED),
    **dict.fromkeys(("X", "T11"), Status.CANCELLED),
    "T06": Status.ADDENDUM,
}


class _Segment:
    def __init__(self, line: str, delimiters: str) -> None:
        self.fields = line.split(delimiters[0])
        self.name, self._delimiters = self.fields[0], delimiters
        if self.name == "MSH":  # its first field is the separator itself
            self.fields.insert(1, delimiters[0])

    def repeats(self, number: int) -> list[str]:
        return "".join(self.fields[number : number + 1]).split(self._delimiters[2])

    def components(self, number: int) -> list[list[str]]:
        """For each repeat, at least five."""
        split = (repeat.split(self._delimiters[1]) for repeat in self.repeats(number))
        return [[*(self.unescaped(each).strip() for each in row), *[""] * 5] for row in split]

    def value(self, number: int, component: int = 1) -> str:
        if number >= len(self.fields) or not self.fields[number]:
            return ""
        parts = self.fields[number].partition(self._delimiters[2])[0].split(self._delimiters[1])
        return self.unescaped(parts[component - 1]).strip() if component <= len(parts) else ""

    def unescaped(self, text: str) -> str:
        if text == '""':  # HL7's null
            return ""
        if self._delimiters[3] not in text:
            return text
        mark = re.escape(self._delimiters[3])
        escape = rf"{mark}([FSRETHN]|X(?:[\dA-Fa-f]{{2}})+|\.[a-z]{{2}} ?[+-]?\d*){mark}"
        return re.sub(escape, self._escaped, text).replace("\r\n", "\n").replace("\r", "\n")

    def _escaped(self, match: re.Match[str]) -> str:
        code = match[1]
        if code in "FSRET":
            return self._delimiters["FSRET".index(code)]
        if code[0] == "X":
            return bytes.fromhex(code[1:]).decode("cp1252", "replace")
        return {".br": "\n", ".sp": "\n", ".ce": "\n", ".sk": " "}.get(code[:3], "")


@dataclass
class _Order:
    """An OBR or a TXA, and what belongs to it."""

    patient: str
    segments: dict[str, _Segment] = field(default_factory=dict)
    results: list[_Segment] = field(default_factory=list)

    def value(self, name: str, number: int) -> str:
        return self.segments[name].value(number) if name in self.segments else ""

    @property
    def accession(self) -> str:
        """Some systems give an order's number here, and the accession in OBR-20 or SPM-2."""
        stated = likeliest_accession(itertools.starmap(self.value, _ACCESSION + _DOCUMENT))
        specimen = self.segments["SPM"].components(2)[0][:2] if "SPM" in self.segments else []
        others = (self.value("OBR", 20), *(each.partition("&")[0] for each in specimen))
        found = (match[0] for each in others if (match := ACCESSION.match(each)))
        return likeliest_accession([stated, *found])

    @property
    def specimen_site(self) -> str:
        """SPM-8, or OBR-15 in older versions."""
        if "SPM" in self.segments:
            code, name, *_ = self.segments["SPM"].components(8)[0]
            return name or code
        source = self.segments["OBR"].components(15)[0] if "OBR" in self.segments else []
        return " ".join(" ".join(source).replace("&", " ").split())


def read_hl7(source: Source) -> Iterator[Piece | InputError]:
    lines = Lines(source.file, source.name)
    for number, raw in enumerate(_messages(lines), start=1):
        place = f"{source.name}, message {number}"
        try:
            yield from _reports(
                _segments([lines.decode(line, place) for line in raw], place), place
            )
        except InputError as error:
            yield error


def message_text(message: str, place: str) -> str:
    """Return the report of a message that stands in a table's cell."""
    lines = [line.strip(_FRAMING) for line in re.split(r"[\r\n]+", message.strip())]
    reports = list(_reports(_segments(lines, place), place))
    if len(reports) != 1:
        cause = f"its text is an HL7 message with {len(reports)} reports"
        raise InputError(place, cause, "export the messages as an HL7 file")
    text = reports[0] if isinstance(reports[0], InputError) else reports[0].text
    if isinstance(text, InputError):
        raise text
    return text


def _messages(lines: Lines) -> Iterator[list[str]]:
    message: list[str] = []
    for raw in lines:
        line = raw.removeprefix(lines.byte_order_mark).rstrip("\r\n").strip(_FRAMING)
        if line.startswith(("FHS", "BHS", "BTS", "FTS")) and not line[3:4].isalnum():
            continue
        if re.match(r"MSH[^\w\s]", line) and message:
            yield message
            message = []
        if line.strip():
            message.append(line)
    yield from [message] if message else ()


def _segments(lines: list[str], place: str) -> list[_Segment]:
    if not _START.match(lines[0]):
        raise InputError(place, "does not start with a valid MSH segment", "export it again")
    separator = lines[0][3]
    given = separator + lines[0].split(separator)[1]
    start = re.compile(rf"[A-Z][A-Z\d]{{2}}(?:{re.escape(separator)}|$)")
    whole: list[list[str]] = []
    for line in lines:
        if line.startswith(f"ADD{separator}"):
            whole[-1].append(line[4:])
        elif start.match(line):
            whole.append([line])
        else:  # a line break within a text, which should have been escaped
            whole[-1].append(f"\n{line}")
    return [_Segment("".join(parts), given + "|^~\\&"[len(given) :]) for parts in whole]


def _reports(segments: list[_Segment], place: str) -> Iterator[Piece | InputError]:
    header = segments[0]
    if header.value(9) not in ("ORU", "MDM", "OUL", ""):
        return  # an admission, or an order, whose observations are the clinician's
    by_accession: dict[tuple[str, str], list[_Order]] = {}
    for order in _orders(segments):
        by_accession.setdefault((order.accession, order.patient), []).append(order)
    if not by_accession:
        yield InputError(place, "has no report (no OBR, TXA or OBX)", "export it again")
    for (accession, patient), orders in by_accession.items():
        if not accession:
            yield InputError(place, "has no accession number (OBR-3)", "export it with one")
            continue
        first, results = orders[0], orders[0].results
        stated = (header.value(9, 2), first.value("OBR", 25), *(r.value(11) for r in results[:1]))
        code = next((each for each in stated if each in _STATUS or each == "F"), "F")
        status = _STATUS.get(code, Status.FINAL)
        text: str | InputError
        try:
            text = "" if status is Status.CANCELLED else _orders_text(orders, segments[-1], place)
            if sum(each.name == "SPM" for each in segments) < 2:  # or the text names them
                text = with_specimen(text, [first.specimen_site])
        except InputError as error:
            text = error
        metadata = {"patient_id": patient} if patient else {}
        time, kind = first.value("OBR", 22) or header.value(7), first.value("OBR", 4)
        yield Piece(
            place, accession, text, metadata, time=sortable_time(time), status=status, kind=kind
        )


def _orders(segments: list[_Segment]) -> list[_Order]:
    orders, patient = [_Order("")], ""
    for segment in segments:
        if segment.name == "PID":
            ids = [each for number in (3, 2, 4) for each in segment.components(number) if each[0]]
            patient = min(ids, key=lambda each: each[4] not in ("MR", "MRN"), default=[""])[0]
            orders.append(_Order(patient))
        elif segment.name in ("ORC", "OBR", "TXA", "SPM"):
            repeated = segment.name in orders[-1].segments or orders[-1].results
            if repeated and segment.name in ("ORC", "OBR"):
                orders.append(_Order(patient))
            orders[-1].segments.setdefault(segment.name, segment)
        elif segment.name == "OBX" or (segment.name == "NTE" and orders[-1].segments):
            orders[-1].results.append(segment)
    return [order for order in orders if order.segments or order.results]


def _orders_text(orders: list[_Order], last: _Segment, place: str) -> str:
    """An order's name, such as "Amended report", is the heading of its results."""
    filled = [order for order in orders if order.results] or orders[:1]
    names = (
        order.segments["OBR"].value(4, 2) if "OBR" in order.segments else "" for order in filled
    )
    titles = (name if SECTION.search(name) and len(filled) > 1 else "" for name in names)
    return with_titles(
        zip(titles, (_text(order.results, last, place) for order in filled), strict=True)
    )


def _text(results: list[_Segment], last: _Segment, place: str) -> str:
    observations = [each for each in results if each.name == "OBX"]
    if last in observations[1:] and len(last.fields) < 12 <= min(
        len(each.fields) for each in observations[:-1]
    ):
        raise InputError(place, "ends in the middle of an OBX segment", "export it again")
    numbers = [each.value(1) if each.name == "OBX" else "" for each in results]
    if all(map(str.isdecimal, numbers)) and len(set(numbers)) == len(numbers):
        results = sorted(results, key=lambda each: int(each.value(1)))
    sections: list[tuple[str, list[str]]] = []
    attachments, name = [], "Comment"
    for each in results:
        kind = "NTE" if each.name == "NTE" else each.value(2)
        if kind == "ED":
            attachments.append(each)
        elif kind != "RP" and each.value(11) not in ("D", "W", "X"):  # deleted, wrong, not obtained
            name, line = (name, _lines(each, 3)) if kind == "NTE" else _observation(each)
            if not sections or sections[-1][0] != name:
                sections.append((name, []))
            sections[-1][1].append(line)
    if len(sections) == 1 and not SECTION.search(sections[0][0]):
        sections = [("", sections[0][1])]  # a name such as "Pathology report"
    text = with_titles((title, plain_text("\n".join(lines), place)) for title, lines in sections)
    _check_section_names(observations, text, place)
    if "diagnos" not in text.lower():  # otherwise an attachment is the same report, as a PDF
        text = "\n\n".join(filter(None, [text, *_attached(attachments, place)]))
    if not text:
        raise InputError(place, "has no text in its OBX segments", "export it with the report")
    return text


def _check_section_names(observations: list[_Segment], text: str, place: str) -> None:
    """Refuse sections that only bare numbers tell apart, unless those just count the lines."""
    texts = [each for each in observations if each.value(2) in _TEXT_TYPES]
    codes = {each.value(3) for each in texts}
    named = any(each.value(3, 2) for each in texts) or any(c.strip("0123456789.-") for c in codes)
    line_numbers = all(code.isdecimal() and int(code) <= len(observations) for code in codes)
    if len(codes - {""}) > 1 and not (named or line_numbers or _OWN_HEADING.search(text)):
        cause = "its sections have codes but no names, so a history could pass for a diagnosis"
        raise InputError(place, cause, "export it with each section's name or LOINC code in OBX-3")


def _lines(segment: _Segment, number: int) -> str:
    return "\n".join(map(segment.unescaped, segment.repeats(number)))


def _observation(segment: _Segment) -> tuple[str, str]:
    """The name of its section, and its text."""
    code, name = segment.value(3), segment.value(3, 2)
    name = LOINC_SECTIONS.get(code, "") if not name or name.startswith("Path report.") else name
    name = name or segment.value(3, 2) or code.rpartition("&")[2]
    kind = segment.value(2)
    if kind in _TEXT_TYPES:  # "Line 1" and "Line 2" are one section
        return re.sub(r"(?<![A-Z])\d+", "", name), _lines(segment, 5)
    coded = kind in ("CE", "CWE", "CNE", "CF")
    values = (row[1] or row[0] if coded else "".join(row) for row in segment.components(5))
    value = f"{', '.join(values)} {segment.value(6)}".strip()
    return (name, value) if SECTION.search(name) else ("Synoptic report", f"{name}: {value}")


def _attached(segments: list[_Segment], place: str) -> Iterator[str]:
    """A large attachment is spread over several segments, of which only the first has its start."""
    files: list[list[str]] = []
    for segment in segments:
        _, kind, _, encoding, data, *_ = segment.components(5)[0]
        if encoding.upper() == "A":
            yield plain_text(data, place)
        elif encoding.upper() == "HEX" and re.fullmatch(r"(?:[\dA-Fa-f]{2})+", data):
            yield attachment_text(bytes.fromhex(data), place)
        elif kind.upper() not in ("IM", "IMAGE") or "PDF" in segment.value(5, 3).upper():
            if not files or files[-1][-1].endswith("=") or data.startswith(files[-1][0][:6]):
                files.append([])
            files[-1].append(data)
    for parts in files:
        yield attachment_text(from_base64("".join(parts), place), place)
