"""What the routes answer with."""

import json
from typing import Annotated

from pydantic import BaseModel, StringConstraints
from starlette.responses import Response

from histonote.errors import HistonoteError

PAGE_ROWS = 50
MAX_NAME_CHARS = 100
"""Of an author, or a pasted note."""


class NotFoundError(HistonoteError):
    """The page has asked for a slide, note or tile that there is not."""


class WithheldError(HistonoteError):
    """What was asked for would show the model's answer."""


class Signed(BaseModel):
    """The start of every edit: who makes it, and the last edit that they saw."""

    author: Annotated[
        str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME_CHARS)
    ]
    revision: int


def as_json(content: object, status: int = 200) -> Response:
    """In ASCII, which can also carry the half of an emoji that a cut left in a note."""
    return Response(json.dumps(content), status, media_type="application/json")


def page_of(total: int, page: int) -> tuple[slice, dict[str, int]]:
    """The rows of a page, and what the pager shows. A page past the end is the last."""
    page = min(page, max(0, total - 1) // PAGE_ROWS)
    rows = slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS)
    return rows, {"total": total, "page": page, "page_rows": PAGE_ROWS}


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}
