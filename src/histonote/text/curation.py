"""The curation file: a person's verdicts on a corpus's candidate headings (section III)."""

from pathlib import Path
from typing import NamedTuple

from histonote.errors import InputError
from histonote.tables import Row, Table, is_missing, keyword, parse_number, read_table
from histonote.text.headings import SUBTITLE, TITLE

DECIDED_COLUMNS = ("decision", "level", "category")

_DECISIONS = {
    **dict.fromkeys(("keep", "yes", "y", "true", 1), True),
    **dict.fromkeys(("reject", "no", "n", "false", 0), False),
}
_LEVELS = {"title": TITLE, "subtitle": SUBTITLE, TITLE: TITLE, SUBTITLE: SUBTITLE}


class Verdict(NamedTuple):
    """What was said of one heading. None leaves a question to the detector."""

    heading: str
    keep: bool | None = None
    level: int | None = None
    category: str | None = None


def read_curation(path: Path) -> list[Verdict]:
    """The rows in which somebody decided something."""
    table = read_table(path, "heading")
    if not set(DECIDED_COLUMNS) & set(table.columns):
        cause = f"has none of the columns {', '.join(DECIDED_COLUMNS)}"
        raise InputError(path, cause, "keep the header that `titles` wrote")
    verdicts = (_verdict(table, row) for row in table.rows)
    return [each for each in verdicts if each != Verdict(each.heading)]


def _verdict(table: Table, row: Row) -> Verdict:
    table.check_fit(row)
    decision, level, category = (_value(row.cells.get(name, "")) for name in DECIDED_COLUMNS)
    if (decision, level, category) != (None, None, None) and not row.cells["heading"]:
        raise table.error(row, "decides about no heading", "write the heading, or empty the row")
    if decision not in (None, *_DECISIONS):
        raise table.error(row, "its decision is unknown", "write keep or reject, or nothing")
    if level not in (None, *_LEVELS):
        raise table.error(row, "its level is unknown", "write 1 or 2, or nothing")
    name = None if category is None else "_".join(str(category).split())
    return Verdict(row.cells["heading"], _DECISIONS.get(decision), _LEVELS.get(level), name)


def _value(cell: str) -> str | int | None:
    if is_missing(cell):
        return None
    return int(number) if (number := parse_number(cell)).is_integer() else keyword(cell)
