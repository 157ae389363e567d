"""The curation file: a person's verdicts on a corpus's candidate headings (section III)."""

from pathlib import Path
from typing import NamedTuple

from histonote.errors import InputError
from histonote.tables import Row, Table, read_table
from histonote.text.headings import SUBTITLE, TITLE

DECIDED_COLUMNS = ("decision", "level", "category")

_DECISIONS: dict[str, bool | None] = (
    {"": None}
    | dict.fromkeys(("keep", "yes", "y", "true", "1"), True)
    | dict.fromkeys(("reject", "no", "n", "false", "0"), False)
)
_LEVELS = {"": None, "title": TITLE, "subtitle": SUBTITLE} | {
    form.format(level): level for level in (TITLE, SUBTITLE) for form in ("{}", "{}.0", "{},0")
}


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
    decision, level, category = (row.cells.get(name, "").lower() for name in DECIDED_COLUMNS)
    if (decision or level or category) and not row.cells["heading"]:
        raise table.error(row, "decides about no heading", "write the heading, or empty the row")
    if decision not in _DECISIONS:
        raise table.error(row, "its decision is unknown", "write keep or reject, or nothing")
    if level not in _LEVELS:
        raise table.error(row, "its level is unknown", "write 1 or 2, or nothing")
    category = "_".join(category.split())
    return Verdict(row.cells["heading"], _DECISIONS[decision], _LEVELS[level], category or None)
