"""What all routes share: errors, the author of an edit, paging and downloads."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated

from pydantic import BaseModel, StringConstraints
from starlette.responses import Response

from histonote.errors import HistonoteError
from histonote.io.tables import table_lines

Json = dict[str, object]

PAGE_ROWS = 50
MAX_NAME_CHARS = 100
"""The longest name of an author, a class or a pasted note."""


class NotFoundError(HistonoteError):
    """The page has asked for a slide, note or tile that does not exist."""


class WithheldError(HistonoteError):
    """What was asked for would show the model's answer."""


Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME_CHARS)
]


class Signed(BaseModel):
    """Who makes an edit, and the last edit that they saw."""

    author: Name
    revision: int


def as_json(content: object, status: int = 200) -> Response:
    """JSON in ASCII, which can also carry the broken half of an emoji in a truncated note."""
    return Response(json.dumps(content), status, media_type="application/json")


def page_of(total: int, page: int) -> tuple[slice, dict[str, int]]:
    """The rows of a page, and what the pager shows. A page past the end is the last."""
    page = min(page, max(0, total - 1) // PAGE_ROWS)
    rows = slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS)
    return rows, {"total": total, "page": page, "page_rows": PAGE_ROWS}


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def as_csv(name: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Response:
    content = "".join(table_lines(columns, rows)).encode(errors="backslashreplace")
    return Response(content, 200, attachment(name), "text/csv")
