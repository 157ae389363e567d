"""Self-contained HTML pages. Every value is escaped, so users' text stays text."""

import base64
import functools
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")

PAGE_START = r"<!doctype html>\n(?:.*\n){5}<title>[^<]* · histonote</title>"
"""What every page begins with, for `storage.check_replaceable`."""


def render(template: str, /, **values: object) -> Iterator[str]:
    """Fill a file of `templates/`, piece by piece, so that `values` may hold a long stream."""
    return _templates().get_template(template).generate(**values)


def embedded(figure: "Figure") -> str:
    """The `src` of an image that shows `figure`."""
    import matplotlib

    image = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "histonote"}):  # or else its ids are random
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


@functools.cache
def _templates() -> "jinja2.Environment":
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader("histonote"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
