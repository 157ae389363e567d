"""Read a workbook's sheets as a person sees them.

calamine gives the values. It does not say which cells are shown as percentages, nor which are
merged in LibreOffice's format, so those are taken from the workbook's own XML.
"""

import io
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from histonote.errors import InputError

if TYPE_CHECKING:
    from zipfile import ZipFile

    from python_calamine import CalamineSheet

log = logging.getLogger(__name__)

MAX_SHEET_CELLS = 30_000_000
"""Rows times columns, up to the last filled cell. calamine holds 32 bytes for each."""

_Cell = tuple[int, int]
"""A row and a column, both counted from 0."""


@dataclass
class _Formatting:
    """The formatting of a sheet that changes what its cells say."""

    merged: dict[_Cell, int] = field(default_factory=dict)
    """The last row of each merged cell."""
    percentages: dict[int, list[int]] = field(default_factory=dict)
    """By row, the columns in which 0.3 is shown as 30%."""


def read_sheets(data: bytes, source: str) -> Iterator[tuple[int, Iterator[list[Any]]]]:
    """Yield each visible sheet's number, and the values of its rows from the first row on."""
    import zipfile

    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
        parts = archive.namelist() if archive else []
        ods = "content.xml" in parts
        formattings: dict[str, _Formatting] = {}
        if archive and ods:
            formattings = _ods_formatting(archive)
        elif archive and "xl/workbook.xml" in parts:
            _check_xlsx(archive, source)
            formattings = _xlsx_formatting(archive)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for index, about in enumerate(workbook.sheets_metadata):
            if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
                sheet = workbook.get_sheet_by_index(index, load_merged_cells=not ods)
                formatting = formattings.get(sheet.name, _Formatting())
                if not ods:
                    formatting.merged = {start: end[0] for start, end in sheet.merged_cell_ranges}
                yield index + 1, _rows(sheet, formatting)
    except (InputError, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:  # a panic in calamine is not an Exception
        remedy = "save it again without a password, or as CSV"
        raise InputError(source, "is not a readable workbook", remedy) from error


def _rows(sheet: "CalamineSheet", formatting: _Formatting) -> Iterator[list[Any]]:
    """A cell that is merged over several rows, as one patient's id is, counts in each."""
    if sheet.start is None:
        return
    left = sheet.start[1]
    above: dict[int, tuple[int, Any]] = {}  # by column: the merged cell's last row, and its value
    for row, values in enumerate(sheet.iter_rows()):
        for index in (column - left for column in formatting.percentages.get(row, ())):
            if 0 <= index < len(values) and isinstance(share := values[index], float):
                values[index] = f"{100 * share:.12g}%"
        for index, value in enumerate(values if formatting.merged else ()):
            if last := formatting.merged.get((row, left + index)):
                above[index] = last, value
            elif index in above and row <= above[index][0]:
                values[index] = above[index][1]
        yield values


def _elements(archive: "ZipFile", part: str, *names: str) -> Iterator[Any]:
    """Stream a part's elements of these names, in any namespace. Each is emptied after its use."""
    from lxml import etree

    tags = [f"{{*}}{name}" for name in names]
    with archive.open(part) as file:
        # Whether the file is damaged is for calamine to say.
        for _, element in etree.iterparse(file, tag=tags, recover=True, resolve_entities=False):
            yield element
            element.clear()


def _attributes(element: Any) -> dict[str, str]:
    return {name.rpartition("}")[2]: value for name, value in element.items()}


def _ods_formatting(archive: "ZipFile") -> dict[str, _Formatting]:
    """Cells have no address here. They are counted, and equal neighbours are written once."""
    sheets, formatting, row = {}, _Formatting(), 0
    for element in _elements(archive, "content.xml", "table", "table-row"):
        about = _attributes(element)
        if element.tag.endswith("table"):
            sheets[about.get("name", "")], formatting, row = formatting, _Formatting(), 0
            continue
        column, percentages = 0, list[int]()
        for cell in map(_attributes, element):
            width = int(cell.get("number-columns-repeated", 1))
            if cell.get("value-type") == "percentage":
                percentages.extend(range(column, column + width))
            if (spanned := int(cell.get("number-rows-spanned", 1))) > 1:
                starts = ((row, each) for each in range(column, column + width))
                formatting.merged.update(dict.fromkeys(starts, row + spanned - 1))
            column += width
        height = int(about.get("number-rows-repeated", 1))
        if percentages:
            formatting.percentages.update(dict.fromkeys(range(row, row + height), percentages))
        row += height
    return sheets


def _xlsx_formatting(archive: "ZipFile") -> dict[str, _Formatting]:
    if not (styles := _percentage_styles(archive)):
        return {}
    links = _elements(archive, "xl/_rels/workbook.xml.rels", "Relationship")
    parts = {link.get("Id"): link.get("Target").removeprefix("/xl/") for link in links}
    sheets = {}
    for sheet in map(_attributes, _elements(archive, "xl/workbook.xml", "sheet")):
        formatting = sheets[sheet["name"]] = _Formatting()
        part = f"xl/{parts.get(sheet.get('id'))}"
        for row, column, style in _xlsx_cells(archive, part) if part in archive.namelist() else ():
            if style in styles:
                formatting.percentages.setdefault(row - 1, []).append(column - 1)
    return sheets


def _xlsx_cells(archive: "ZipFile", part: str) -> Iterator[tuple[int, int, int]]:
    """Yield each cell's row, column and style. One without an address follows the one before."""
    row = 0
    for element in _elements(archive, part, "row"):
        row, column = int(element.get("r", row + 1)), 0
        for cell in element:
            column = _column_number(cell.get("r", "").rstrip("0123456789").encode()) or column + 1
            yield row, column, int(cell.get("s", 0))


_LITERAL = re.compile(r'"[^"]*"|[\\_*].')
"""What a number format shows as it stands. A percent sign here does not scale the number."""


def _percentage_styles(archive: "ZipFile") -> set[int]:
    if "xl/styles.xml" not in archive.namelist():
        return set()
    formats = {"9": "0%", "10": "0.00%"}  # Excel's own, which a file does not list
    codes = []
    for group in _elements(archive, "xl/styles.xml", "numFmts", "cellXfs"):
        if group.tag.endswith("numFmts"):
            formats.update((each.get("numFmtId"), each.get("formatCode", "")) for each in group)
        else:
            codes = [formats.get(style.get("numFmtId", "0"), "") for style in group]
    return {style for style, code in enumerate(codes) if "%" in _LITERAL.sub("", code)}


_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]{1,3})(\d{1,9})"[^<>]*+(?<!/)>(?!</)')
_NO_VALUE = re.compile(
    rb'<v>#[A-Z/0]+[!?]</v>|<c r="\w+"(?: s="\d+")?><f>[^<]*</f><v ?(?:/>|></v>)'
)


def _check_xlsx(archive: "ZipFile", source: str) -> None:
    """One stray cell far from the table would make calamine run out of memory and end Python."""
    for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
        with archive.open(name) as sheet:
            width, without_value = 0, False
            while piece := sheet.read(1 << 22):
                without_value = without_value or bool(_NO_VALUE.search(piece))
                cells = _FILLED_CELL.findall(piece) or [(b"A", b"0")]
                width = max(width, *map(_column_number, {column for column, _ in cells}))
                if width * (rows := int(cells[-1][1])) > MAX_SHEET_CELLS:
                    cause = f"a sheet reaches to column {width:,} and row {rows:,}"
                    raise InputError(source, cause, "delete stray cells, or save it as CSV")
        if without_value:
            log.warning("%s: formulas without a value, such as #REF!, are read as empty.", source)


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * int(26**place) for place, letter in enumerate(letters[::-1]))
