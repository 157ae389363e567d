"""Read a PDF as a person sees it.

Filled form fields stand where they are drawn, struck-out text is gone, and page headers do not
interrupt a sentence. A scanned page is read by OCR, or the whole document is refused.
"""

import contextlib
import ctypes
import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from histonote.errors import InputError
from histonote.notes.formats.markup import check_box
from histonote.notes.formats.ocr import DPI, Line, read_scan
from histonote.notes.formats.pieces import SECTION, check_one_report, is_section_title

if TYPE_CHECKING:
    from pypdfium2 import PdfPage, PdfTextPage

_MARGIN = 0.15
"""The share of a page's height, at its top and its bottom, in which headers and footers stand."""
_PAGE_NUMBER = re.compile(r"(?<!\bon )(?<!see )\b(?:page|pg\.?):? *\d+", re.I)
_ADMINISTRATIVE = re.compile(
    r"^\W*(?:patient|name|mrn|dob|date of birth|accession|case|printed|lab)\b[ \w.]{0,12}[:#]"
    r"|\(cont(?:inued|'d|\.)\)|^\W*continued\b",
    re.I,
)


class _Box(NamedTuple):
    """In points, from the page's bottom left."""

    left: float
    bottom: float
    right: float
    top: float


class _Glyph(NamedTuple):
    text: str
    box: _Box


def pdf_text(data: bytes, source: str) -> str:
    """Return the text of every page, with a form feed between pages."""
    import pypdfium2

    try:
        with contextlib.closing(pypdfium2.PdfDocument(data)) as document:
            if document.get_formtype() == pypdfium2.raw.FORMTYPE_XFA_FULL:
                raise InputError(source, "is a dynamic (XFA) form", "print it to a new PDF")
            document.init_forms()
            pages = [_lines(page, f"{source}, page {n}") for n, page in enumerate(document, 1)]
    except pypdfium2.PdfiumError as error:
        if "password" in str(error).lower():
            raise InputError(
                source, "is locked by a password", "save a copy without one"
            ) from error
        raise InputError(source, "is not a readable PDF", "export it again") from error
    check_one_report("\n".join(line.text for page in pages for line in page), source)
    text = "\f".join("\n".join(line.text for line in page) for page in _without_headers(pages))
    if not text.strip():
        raise InputError(source, "its pages are blank", "export or scan it again")
    return text


def _lines(page: "PdfPage", place: str) -> list[Line]:
    with contextlib.closing(page), contextlib.closing(page.get_textpage()) as layer:
        glyphs = list(_glyphs(layer))
        if _is_scan(page, layer, glyphs):
            scale = min(DPI / 72, 5000 / max(page.get_size()))
            return read_scan(page.render(scale=scale, grayscale=True).to_pil(), place)
        fields, strikes = _annotations(page)
        strikes += [
            box for box in _drawn(page, "PATH") if box.top - box.bottom < 4 < box.right - box.left
        ]
        _, bottom, _, top = page.get_bbox()
        upright = page.get_rotation() == 0
    lines = _split(_unstruck(glyphs, strikes))
    lines = _stack_sections(_in_reading_order(lines)) if upright else lines
    for field in sorted(fields, key=lambda each: (-each.box.top, each.box.left)):
        _insert(field, lines)
    heights = ((top - line[0].box.top) / (top - bottom) for line in lines)
    return [Line(_text(line), y) for line, y in zip(lines, heights, strict=True)]


def _glyphs(layer: "PdfTextPage") -> Iterator[_Glyph]:
    from pypdfium2 import raw

    box = raw.FS_RECTF()
    for index in range(layer.count_chars()):
        raw.FPDFText_GetLooseCharBox(layer.raw, index, box)
        text = chr(min(raw.FPDFText_GetUnicode(layer.raw, index), 0x10FFFF))
        # PDFium joins a word that was broken at a line's end, and leaves a mark for the hyphen.
        for char in "-\n" if text in "\x02\ufffe" else text.strip("\r\0"):
            yield _Glyph(char, _Box(box.left, box.bottom, box.right, box.top))


def _split(glyphs: list[_Glyph]) -> list[list[_Glyph]]:
    lines: list[list[_Glyph]] = [[]]
    for glyph in glyphs:
        if glyph.text == "\n":
            lines.append([])
        else:
            lines[-1].append(glyph)
    return [line for line in lines if line]


def _text(line: list[_Glyph]) -> str:
    return "".join(glyph.text for glyph in line).rstrip()


def _in_reading_order(lines: list[list[_Glyph]]) -> list[list[_Glyph]]:
    """A printed form draws its labels first and its values last.

    Columns, and the cells of a table's row, keep the order in which they are drawn.
    """
    placed: list[list[_Glyph]] = []
    cursor, in_column = 0, False
    for last, line in itertools.pairwise([*lines[:1], *lines]):
        box = line[0].box
        reach = (box.top - box.bottom) / 2
        gaps = [other[0].box.bottom - box.bottom for other in placed]
        beside = [n for n, gap in enumerate(gaps) if abs(gap) < reach]
        above = min(
            (n for n, gap in enumerate(gaps) if gap >= reach), key=gaps.__getitem__, default=None
        )
        drop = last[0].box.bottom - box.bottom
        in_column &= 0 < drop < 4 * reach and _share_a_column(last, line)
        label = placed[beside[0]] if beside else []
        is_value = _text(label).endswith(":") and label[-1].box.left <= box.left
        if is_value and not in_column and not _text(line).endswith(":"):
            label += [_Glyph(" ", box), *line]
            cursor = beside[0] + 1
            continue
        passed = (placed[n] for n, gap in enumerate(gaps) if drop + reach < gap < 0)
        is_next_cell = drop < reach and last[-1].box.left < box.left
        is_next_cell &= not any(_text(e).endswith(":") or _share_a_column(e, line) for e in passed)
        in_column |= bool(beside) or is_next_cell
        if not in_column and above is None:
            cursor = 0
        elif not in_column and above is not None and _share_a_column(placed[above], line):
            cursor = max(above + 1, cursor if drop > 0 else 0)
        placed.insert(cursor, line)
        cursor += 1
    return placed


def _stack_sections(lines: list[list[_Glyph]]) -> list[list[_Glyph]]:
    """Where sections stand side by side, put the text of each below its own title."""
    stacked: list[list[_Glyph]] = []
    columns: list[list[list[_Glyph]]] = []
    for line in lines:
        cells = _cells(line) if columns or SECTION.search(_text(line)) else [line]
        titles = [is_section_title(_text(cell)) for cell in cells]
        spans = any(sum(_share_a_column(each[0], cell) for each in columns) > 1 for cell in cells)
        if titles[0] or spans:
            stacked += itertools.chain(*columns)
            columns = []
        if len(cells) > 1 and all(titles):
            columns = [[cell] for cell in cells]
        elif not columns:
            stacked.append(line)
        else:
            for cell in cells:
                min(columns, key=lambda each: _offset(each[0], cell)).append(cell)
    return [*stacked, *itertools.chain(*columns)]


def _cells(line: list[_Glyph]) -> list[list[_Glyph]]:
    """Cut a line at each gap that is wider than its letters are high."""
    shown = [(n, glyph.box) for n, glyph in enumerate(line) if glyph.text != " "]
    cuts = [
        n for (_, a), (n, b) in itertools.pairwise(shown) if b.left - a.right > b.top - b.bottom
    ]
    return [line[start:stop] for start, stop in itertools.pairwise([0, *cuts, len(line)])]


def _offset(title: list[_Glyph], cell: list[_Glyph]) -> float:
    """How far a cell is from standing under a title, at its left or in its middle."""
    left, right = title[0].box.left - cell[0].box.left, title[-1].box.right - cell[-1].box.right
    return min(abs(left), abs(left + right) / 2)


def _share_a_column(upper: list[_Glyph], lower: list[_Glyph]) -> bool:
    return upper[0].box.left < lower[-1].box.right and lower[0].box.left < upper[-1].box.right


def _drawn(page: "PdfPage", kind: str) -> Iterator[_Box]:
    """Where the page's paths or images lie, also those within a group."""
    from pypdfium2 import raw

    for item in page.get_objects(filter=[getattr(raw, f"FPDF_PAGEOBJ_{kind}")]):
        bounds = item.get_bounds()
        while (item := item.container) is not None:
            bounds = item.get_matrix().on_rect(*bounds)
        yield _Box(*bounds)


def _unstruck(glyphs: list[_Glyph], strikes: list[_Box]) -> list[_Glyph]:
    """A line through the middle third of a letter strikes it out. An underline lies lower."""
    crossing: dict[tuple[float, float], list[_Box]] = {}
    kept = []
    for glyph in glyphs:
        left, bottom, right, top = glyph.box
        if (bottom, top) not in crossing:
            middle, reach = (bottom + top) / 2, (top - bottom) * 0.18
            near = (s for s in strikes if abs((s.bottom + s.top) / 2 - middle) < reach)
            crossing[bottom, top] = list(near)
        struck = any(s.left < (left + right) / 2 < s.right for s in crossing[bottom, top])
        if not struck or glyph.text == "\n":
            kept.append(glyph)
    return kept


def _annotations(page: "PdfPage") -> tuple[list[_Glyph], list[_Box]]:
    """The texts that were typed into fields or onto the page, and where it was struck out."""
    from pypdfium2 import raw

    fields, strikes = [], []
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation, rect, quad = (
            raw.FPDFPage_GetAnnot(page, index),
            raw.FS_RECTF(),
            raw.FS_QUADPOINTSF(),
        )
        raw.FPDFAnnot_GetRect(annotation, rect)
        box = _Box(rect.left, min(rect.bottom, rect.top), rect.right, max(rect.bottom, rect.top))
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        if raw.FPDFAnnot_GetFlags(annotation) & raw.FPDF_ANNOT_FLAG_HIDDEN:
            pass
        elif kind == raw.FPDF_ANNOT_STRIKEOUT:
            count = raw.FPDFAnnot_CountAttachmentPoints(annotation)
            strikes += [] if count else [box]
            for number in range(count):
                raw.FPDFAnnot_GetAttachmentPoints(annotation, number, quad)
                xs, ys = (quad.x1, quad.x2, quad.x3, quad.x4), (quad.y1, quad.y2, quad.y3, quad.y4)
                strikes.append(_Box(min(xs), min(ys), max(xs), max(ys)))
        elif kind == raw.FPDF_ANNOT_FREETEXT:
            fields.append(
                _Glyph(_string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents"), box)
            )
        elif kind == raw.FPDF_ANNOT_WIDGET:
            fields.append(_Glyph(_field_text(page.formenv, annotation), box))
        raw.FPDFPage_CloseAnnot(annotation)
    return [field for field in fields if field.text.strip()], strikes


def _field_text(form: Any, widget: Any) -> str:
    from pypdfium2 import raw

    if form is None:  # the list of fields is lost when documents are merged
        return _string(raw.FPDFAnnot_GetStringValue, widget, b"V")
    kind = raw.FPDFAnnot_GetFormFieldType(form, widget)
    if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        return check_box(raw.FPDFAnnot_IsChecked(form, widget))
    return _string(raw.FPDFAnnot_GetFormFieldValue, form, widget)


def _string(getter: Any, *arguments: object) -> str:
    buffer = (ctypes.c_ushort * (getter(*arguments, None, 0) // 2 + 1))()
    getter(*arguments, buffer, 2 * len(buffer))
    return re.sub(r"\r\n?", "\n", bytes(buffer).decode("utf-16-le", "replace").rstrip("\0"))


def _insert(field: _Glyph, lines: list[list[_Glyph]]) -> None:
    """Put a field's text into the line that it stands on, or else above the next one."""
    left, bottom, _, top = field.box
    for line in filter(_text, lines):
        if max(bottom, top - 24) < (line[0].box.bottom + line[0].box.top) / 2 < top:
            before = max(
                (n for n, g in enumerate(line, 1) if g.box.left < left and g.text != " "), default=0
            )
            line.insert(before, _Glyph(" " * bool(before) + f"{field.text} ", field.box))
            return
    above = [(line[0].box.top, -n) for n, line in enumerate(lines, 1) if line[0].box.top > top]
    lines.insert(-min(above, default=(0, 0))[1], [field])


def _is_scan(page: "PdfPage", layer: "PdfTextPage", glyphs: list[_Glyph]) -> bool:
    """Whether large pictures of paper have more ink than the page's own text accounts for.

    So a typed footer does not hide a scan, and neither a letterhead, a micrograph nor a scan that
    has been through OCR is taken for one. On a page without text, all that is drawn counts.
    """
    from PIL import Image, ImageDraw

    width, height = page.get_size()
    images = list(_drawn(page, "IMAGE"))
    covered = (
        sum((box.right - box.left) * (box.top - box.bottom) for box in images) / width / height
    )
    letters = sum(glyph.text.isalpha() for glyph in glyphs)
    if covered < 0.08 and letters:
        return False
    bitmap = page.render(scale=1000 / max(width, height), grayscale=True, draw_annots=False)
    picture, to_pixels = bitmap.to_pil().convert("L"), bitmap.get_posconv(page).to_bitmap
    mask = Image.new("L", picture.size, 0 if letters else 255)

    def paint(boxes: list[_Box], shade: int, margin: int) -> list[int]:
        for box in boxes:
            xs, ys = zip(
                to_pixels(box.left, box.top), to_pixels(box.right, box.bottom), strict=True
            )
            corners = min(xs) - margin, min(ys) - margin, max(xs) + margin, max(ys) + margin
            ImageDraw.Draw(mask).rectangle(corners, shade)
        return list(picture.histogram(mask))

    shades = paint(images, 255, 0)
    untyped = paint([_Box(*layer.get_rect(n)) for n in range(layer.count_rects())], 0, 4)
    paper = max(range(128, 256), key=lambda shade: sum(shades[shade : shade + 8]))
    ink, other_ink = (sum(counts[: paper * 3 // 4]) for counts in (shades, untyped))
    is_paper = sum(shades[max(0, paper - 20) :]) > 0.6 * sum(shades)
    return other_ink > max(150, ink / 2) and (is_paper or covered > 0.6 or not letters)


def _without_headers(pages: list[list[Line]]) -> list[list[Line]]:
    """Drop the headers and footers between pages. The first page keeps its letterhead."""
    places: dict[tuple[str, ...], list[tuple[int, float]]] = {}
    for number, page in enumerate(pages):
        for line in page:
            if not _MARGIN < line.height < 1 - _MARGIN:
                places.setdefault(tuple(line.text.split()), []).append((number, line.height))

    def is_running(line: Line, number: int) -> bool:
        others = places.get(tuple(line.text.split()), ())
        repeated = any(n != number and abs(height - line.height) < 0.01 for n, height in others)
        bare_number = re.fullmatch(rf"\W*{number + 1}(?: *(?:of|/) *{len(pages)})?\W*", line.text)
        known = bare_number or _PAGE_NUMBER.search(line.text) or _ADMINISTRATIVE.search(line.text)
        return bool(known or (repeated and not line.text.endswith(":")))

    def body(page: list[Line], number: int) -> list[Line]:
        """What stands further out than a running line goes with it, unless it names a section."""
        running = [line for line in page if is_running(line, number)]
        heights = [line.height for line in running]
        top = max((y for y in heights if y < _MARGIN and number > 0), default=-1)
        last = number == len(pages) - 1
        bottom = min((y for y in heights if y > 1 - _MARGIN and not last), default=2)
        return [
            line
            for line in page
            if top < line.height < bottom or (line not in running and SECTION.search(line.text))
        ]

    return [body(page, number) for number, page in enumerate(pages)]
