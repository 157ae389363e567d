"""Read a file, or a message's attachment, that is one note: text, HTML, RTF, DOCX, CDA or PDF."""

import base64
import io
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from histonote.errors import InputError
from histonote.io.barcodes import read_barcode
from histonote.io.ids import accession_key
from histonote.io.table_formats import OLD_OFFICE, ZIP
from histonote.io.text import decode
from histonote.notes.formats import markup
from histonote.notes.formats.pdf import pdf_text
from histonote.notes.formats.pieces import (
    ACCESSION,
    LOINC_SECTIONS,
    Piece,
    Source,
    Status,
    check_one_report,
    sortable_time,
    stated_ids,
    with_header_ids,
    with_titles,
)

MAX_DOCUMENT_BYTES = 512 << 20
_RELATIONS = {"RPLC": Status.CORRECTED, "APND": Status.ADDENDUM}
_PICTURE = re.compile(rb"\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*|GIF8")


def read_document(source: Source) -> Iterator[Piece]:
    if len(data := source.file.read(MAX_DOCUMENT_BYTES + 1)) > MAX_DOCUMENT_BYTES:
        cause = f"is larger than the {MAX_DOCUMENT_BYTES >> 20} MiB that a document may have"
        raise InputError(source.name, cause, "split it into one file a report")
    piece = Piece(source.name, source.id, "", whole_file=True)
    try:
        yield from [_with_stated_ids(_document(data, piece))] if data else ()
    except InputError as error:  # if it is an addendum, its report cannot be trusted either
        yield piece._replace(text=error)


def _with_stated_ids(piece: Piece) -> Piece:
    """A document's header gives its patient, and its id where the file's name does not.

    A text file or a PDF is always called after its file, as slides and mappings may be too.
    """
    if piece.status is not None or read_barcode(piece.id).patient:
        return piece
    accession, patient = stated_ids(str(piece.text))
    is_named = (
        re.search(r"\.(?:txt|pdf)(?:\.gz)?$", piece.source, re.I)
        or ACCESSION.match(piece.id)
        or accession_key(piece.id).startswith(accession_key(accession))
    )
    metadata = {"patient_id": patient} if patient else {}
    return piece._replace(id=piece.id if is_named else accession, metadata=metadata)


def attachment_text(data: bytes, source: str) -> str:
    return str(_document(data, Piece(source, "", "")).text)


def from_base64(encoded: str, source: str) -> bytes:
    try:
        return base64.b64decode(
            "".join(encoded.split()) + "=" * (-len("".join(encoded.split())) % 4), validate=True
        )
    except ValueError as error:
        raise InputError(source, "its attachment is not valid Base64", "export it again") from error


def _document(data: bytes, piece: Piece) -> Piece:
    """The content decides, as a laboratory system's .doc is often RTF or HTML."""
    source = piece.source
    if re.match(rb"\s*%PDF-", data):
        return piece._replace(text=pdf_text(data, source))
    if data.startswith(ZIP):
        return piece._replace(text=check_one_report(_docx_text(data, source), source))
    if data.startswith(OLD_OFFICE):
        cause = "is a Word 97 document, or an Office document with a password"
        raise InputError(source, cause, "save it as DOCX without a password")
    if _PICTURE.match(data):
        raise InputError(source, "is a picture", "save it as a PDF, which can be read by OCR")
    text = decode(data, source)
    if len(re.findall(r"[\0-\x08]", text[:4096].rstrip("\0") or text[:3])) > 2:
        raise InputError(source, "is binary data, and not text", "export it as UTF-8 text")
    if re.match(r"\s*<(?:\?xml|(?:\w+:)?ClinicalDocument)", text) and "<html" not in text[:2000]:
        return _cda(text, piece)
    plain = check_one_report(markup.plain_text(text, source), source)
    if text.startswith("{\\rtf") and "\\header" in text:
        with_header = markup.rtf_text(re.sub(r"\\header[lrf]?\b", r"\\b", text), source)
        plain = with_header_ids(with_header, plain)
    return piece._replace(text=plain, stored=text)


def _cda(text: str, piece: Piece) -> Piece:
    from lxml import etree

    parser = etree.XMLParser(encoding="utf-8", resolve_entities=False, huge_tree=True)
    try:
        root = etree.fromstring(text.strip().encode(), parser)
    except etree.XMLSyntaxError as error:
        cause = f"is not well-formed XML (line {error.lineno})"
        raise InputError(piece.source, cause, "export it again") from error
    if etree.QName(root).localname != "ClinicalDocument":
        remedy = "export it as CDA, HL7 v2, FHIR in JSON, or a table"
        raise InputError(piece.source, "is XML, but not a CDA document", remedy)

    def stated(*paths: str, attribute: str = "extension") -> str:
        found = (each for path in paths for each in root.iterfind(re.sub(r"(\w+)", r"{*}\1", path)))
        return next(filter(None, (each.get(attribute, "").strip() for each in found)), "")

    order = "inFulfillmentOf/order/"
    accession = stated(f"{order}accessionNumber", "documentationOf/serviceEvent/id", f"{order}id")
    patient = stated("recordTarget/patientRole/id")
    if not (body := "\n\n".join(filter(None, _cda_body(root, piece.source)))):
        raise InputError(piece.source, "the CDA document has no text", "export it with its body")
    # A document's own id is often a serial number, and the file's name the accession number.
    own = stated("setId", "id")
    named = re.search(r"\d", piece.id) and not ACCESSION.fullmatch(own)
    name = piece.id if named else own or piece.id
    return piece._replace(
        id=accession or name,
        text=body,
        metadata={"patient_id": patient} if patient else {},
        time=sortable_time(stated("effectiveTime", attribute="value")),
        status=_RELATIONS.get(stated("relatedDocument", attribute="typeCode"), Status.FINAL),
    )


def _cda_body(root: Any, source: str) -> Iterator[str]:
    for body in root.iterfind(".//{*}nonXMLBody/{*}text"):
        content = "".join(body.itertext())
        encoded = body.get("representation") == "B64"
        yield attachment_text(from_base64(content, source) if encoded else content.encode(), source)
    for section in root.iter("{*}section"):
        code, body = section.find("{*}code"), section.find("{*}text")
        coded = {} if code is None else code.attrib
        named = coded.get("displayName") or LOINC_SECTIONS.get(coded.get("code", ""), "")
        title = " ".join((section.findtext("{*}title") or "").split()).rstrip(":")
        text = "" if body is None else markup.element_text(body, keep_lines=len(body) == 0)
        yield f"{title}:\n{text}".strip() if title else with_titles([(named, text)])


_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_WORD_UNSEEN = {"del", "moveFrom", "pPr", "rPr", "sdtPr", "Fallback"}
_WORD_ENDS = {"p": "\n", "br": "\n", "cr": "\n", "tab": "\t", "noBreakHyphen": "-", "tr": "\n"}


def _docx_text(data: bytes, source: str) -> str:
    """The body with tracked changes accepted. Of the page header, only the ids are kept."""
    import docx

    try:
        document = docx.Document(io.BytesIO(data))
        text = _WordText(document).of(document.element.body)
        parts = (each for each in document.part.rels.values() if each.reltype.endswith("/header"))
        header = "".join(_WordText(document).of(each.target_part.element) for each in parts)
    except Exception as error:  # a damaged archive can fail anywhere in zipfile and lxml
        remedy = "save it again as DOCX"
        raise InputError(source, "is not a readable Word document", remedy) from error
    unread = "//w:altChunk | //wp:extent[@cy > 7000000]"  # a picture of over 19 cm is a page
    if document.element.xpath(unread if text.strip() else "//w:altChunk | //w:drawing | //w:pict"):
        cause = "has a scanned page or an embedded document"
        raise InputError(source, cause, "save it as a PDF, which can be read by OCR")
    return with_header_ids(header, markup.stack_sections(text)).replace("\xa0", " ")


class _WordText:
    """python-docx's own text leaves out tracked insertions, form fields and a list's letters."""

    def __init__(self, document: Any) -> None:
        self._document = document
        self._counts: Counter[tuple[str, int]] = Counter()

    def of(self, element: Any) -> str:
        tag = str(element.tag).rpartition("}")[2]
        if tag in _WORD_UNSEEN or (tag == "r" and self._is_unseen(element)):
            return ""
        if tag == "t":
            return element.text or ""
        if tag == "checkBox":
            state = element.find(f"{_WORD}checked")
            return markup.check_box(
                _is_on(element.find(f"{_WORD}default") if state is None else state)
            )
        label = self._label(element) if tag == "p" else ""
        text = "".join(map(self.of, element))
        if tag == "tc":
            return text.strip() + "\t"
        return label + (text.rstrip("\t") if tag == "tr" else text) + _WORD_ENDS.get(tag, "")

    @staticmethod
    def _is_unseen(run: Any) -> bool:
        styles = (run.find(f"{_WORD}rPr/{_WORD}{name}") for name in ("strike", "dstrike", "vanish"))
        return any(map(_is_on, styles))

    def _label(self, paragraph: Any) -> str:
        """The number or letter that Word draws before an item of a list, such as a specimen."""
        holders = [paragraph]
        if paragraph.style:  # a style such as "List Number" makes a list too
            holders.append(self._document.styles.element.get_by_id(paragraph.style))
        numbered = (
            each.xpath("w:pPr/w:numPr/w:numId/@w:val") for each in holders if each is not None
        )
        lists = [int(each) for each in next(filter(None, numbered), ())]
        if not any(lists):
            return ""
        level = int([*paragraph.xpath("w:pPr/w:numPr/w:ilvl/@w:val"), 0][0])
        definition = (
            f"w:abstractNum[@w:abstractNumId=../w:num[@w:numId={lists[0]}]/w:abstractNumId/@w:val]"
        )
        numbering, path = (
            self._document.part.numbering_part.element,
            f"{definition}/w:lvl[@w:ilvl={level}]",
        )
        form, start = (
            numbering.xpath(f"string({path}/w:{name}/@w:val)") for name in ("numFmt", "start")
        )
        self._counts[str(lists[0]), level] += 1
        self._counts[str(lists[0]), level + 1] = 0
        number = self._counts[str(lists[0]), level] + int(start or 1) - 1
        if form not in ("decimal", "upperLetter", "lowerLetter"):
            return "- "
        label = markup.list_label(number, form != "decimal")
        return f"{label.lower() if form == 'lowerLetter' else label}. "


def _is_on(switch: Any) -> bool:
    return switch is not None and switch.get(f"{_WORD}val") not in ("0", "false", "off")
