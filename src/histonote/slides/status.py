"""What became of each slide: the rows of `status.csv`."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.errors import InputError
from histonote.io.tables import id_key, read_table, write_table

STATUS_FILE = "status.csv"
STATUS_START = r"\ufeff?\W?slide_id\W+status"
"""How any `status.csv` of histonote's begins, even after a spreadsheet has saved it."""
_COLUMNS = (
    *("slide_id", "status", "tiles", "message"),
    *("stain", "tissue_mm2", "blur_share", "ink_share", "slide"),
)


class SlideStatus(enum.StrEnum):
    """What became of a slide. Only `ok` and `partial` have a bag."""

    OK = "ok"
    PARTIAL = "partial"
    NO_TISSUE = "no_tissue"
    NEEDS_MPP = "needs_mpp"
    NOT_COLOUR = "not_colour"
    ERROR = "error"


class SlideError(InputError):
    """A slide that gives no bag, with the status that `status.csv` shows for it."""

    def __init__(
        self, source: Path, cause: str, remedy: str, status: SlideStatus = SlideStatus.ERROR
    ) -> None:
        super().__init__(source, cause, remedy)
        self.status = status


@dataclass(frozen=True)
class SlideResult:
    """One slide's row of `status.csv`, and its bag if it has one."""

    slide_id: str
    status: SlideStatus
    tiles: int
    message: str
    bag: Path | None
    reused: bool = False
    """An earlier run made the bag, from the same slide and with the same settings."""
    stain: str | None = None
    """`he` or `other`. It and the three measurements below are None unless a bag records them."""
    tissue_mm2: float | None = None
    blur_share: float | None = None
    """The share of the tiles that is out of focus, from 0 to 1."""
    ink_share: float | None = None
    """The area of ink over that of ink and tissue together, from 0 to 1."""
    slide: Path | None = None
    """The slide's absolute path."""


def write_status(folder: Path, results: Sequence[SlideResult]) -> None:
    """Write a row for each result, after the rows that earlier runs left for other slides."""
    path = folder / STATUS_FILE
    ids = {id_key(each.slide_id) for each in results}
    try:
        earlier = read_table(path, "slide_id").rows
    except InputError:  # there is none, or nothing in it to keep
        earlier = ()
    kept = [
        [row.cells.get(column, "") for column in _COLUMNS]
        for row in earlier
        if id_key(row.cells["slide_id"]) not in ids
    ]
    new = [[getattr(result, column) for column in _COLUMNS] for result in results]
    write_table(path, _COLUMNS, kept + new)
