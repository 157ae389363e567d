"""A program that takes a workbook on its standard input, and gives its rows, pickled, then None.

It imports nothing of histonote, and so starts quickly.
"""

import contextlib
import io
import pickle
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

OUT_OF_MEMORY = 3
"""An exit status."""

SheetRow = tuple[int, int, list[object]]
"""The sheet's number, the row's number, and its values."""


def _main(max_bytes: int) -> None:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with contextlib.suppress(ImportError, ValueError, OSError):  # not every system has the limits
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump would hold the notes
        resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read()))
    for index, sheet in enumerate(workbook.sheets_metadata):
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible:
            for number, values in _filled_rows(workbook.get_sheet_by_index(index)):
                pickle.dump((index + 1, number, values), sys.stdout.buffer)
    pickle.dump(None, sys.stdout.buffer)


def _filled_rows(sheet: "CalamineSheet") -> Iterator[tuple[int, list[object]]]:
    """A cell that is merged over several rows, as one patient's id is, counts in each."""
    if sheet.start is None:
        return
    merged = {start: end[0] for start, end in sheet.merged_cell_ranges or ()}
    above: dict[int, tuple[int, object]] = {}  # by column: the merged cell's last row, its value
    for row, cells in enumerate(sheet.iter_rows()):
        values = list[object](cells)
        for index, value in enumerate(values if merged else ()):
            if last := merged.get((row, sheet.start[1] + index)):
                above[index] = last, value
            elif index in above and row <= above[index][0]:
                values[index] = above[index][1]
        if values.count("") < len(values):
            yield row + 1, values


if __name__ == "__main__":
    try:
        _main(int(sys.argv[1]))
    except MemoryError:
        sys.exit(OUT_OF_MEMORY)
