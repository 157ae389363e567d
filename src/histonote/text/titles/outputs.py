"""The curation file, the plot (the paper's Figure 4), and a page with the plot and the tree."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from histonote import pages
from histonote.files import atomic_path, atomic_text
from histonote.tables import read_table, write_table
from histonote.text.curation import DECIDED_COLUMNS
from histonote.text.titles.counts import TitleCount, commonest_titles
from histonote.text.vocabulary import key_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COUNTED_COLUMNS = ("count", "found_as_title", "found_as_subtitle", "found_category")
_BARS, _TREE_TITLES, _TREE_SUBTITLES, _LABEL_CHARS = 35, 60, 15, 40
_PARTS = {"Title": pages.COLOURS[0], "Subtitle": pages.COLOURS[5], "Not a heading": "#d2a679"}


def write_curation(path: Path, candidates: Sequence[TitleCount], earlier: Path | None) -> None:
    """All that was typed into the file `earlier` is carried over, further columns too."""
    typed: dict[object, Mapping[str, str]] = {}
    columns = ["heading", *DECIDED_COLUMNS, *_COUNTED_COLUMNS]
    if earlier is not None:
        table = read_table(earlier, "heading")
        columns += [name for name in table.columns if name not in columns]
        own = [name for name in columns[1:] if name not in _COUNTED_COLUMNS]
        rows = [row.cells for row in table.rows if any(map(row.cells.get, own))]
        typed = {key_of(cells["heading"]): cells for cells in rows}

    def row(each: TitleCount, cells: Mapping[str, str]) -> list[object]:
        counted = (each.count, each.as_title, each.as_subtitle, each.category or "")
        values = {
            **cells,
            "heading": each.heading,
            **dict(zip(_COUNTED_COLUMNS, counted, strict=True)),
        }
        return [values.get(name, "") for name in columns]

    lines = [row(each, typed.pop(key_of(each.heading), {})) for each in candidates]
    lines += [
        row(TitleCount(cells["heading"], 0, 0, 0, None, ()), cells) for cells in typed.values()
    ]
    write_table(path, columns, lines)


def write_pictures(plot: Path, page: Path, candidates: Sequence[TitleCount], notes: int) -> None:
    figure = _figure(candidates[:_BARS])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the curation file has the letters
        with atomic_path(plot) as temporary:
            figure.savefig(temporary, format="png", dpi=150)
        image = pages.embedded(figure)
    tree = commonest_titles(candidates, _TREE_TITLES)
    values = {"candidates": candidates, "tree": tree, "shown": _TREE_SUBTITLES}
    with atomic_text(page) as file:
        file.writelines(pages.render("titles.html", plot=image, notes=notes, **values))


def _figure(top: Sequence[TitleCount]) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(8.5, 1.3 + 0.22 * len(top)), layout="constrained")
    axes = figure.add_subplot()
    starts = (
        [0] * len(top),
        [each.as_title for each in top],
        [each.as_title + each.as_subtitle for each in top],
        [each.count for each in top],
    )
    for (part, colour), lefts, rights in zip(_PARTS.items(), starts, starts[1:], strict=False):
        widths = [right - left for left, right in zip(lefts, rights, strict=True)]
        axes.barh(range(len(top)), widths, left=lefts, color=colour, label=part)
    labels = [
        each.heading if len(each.heading) <= _LABEL_CHARS else each.heading[:_LABEL_CHARS] + "…"
        for each in top
    ]
    axes.set_yticks(range(len(top)), labels, fontsize=8, parse_math=False)
    axes.set(xlabel="Occurrences", ylim=(len(top) - 0.3, -0.7))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=len(_PARTS), frameon=False)
    return figure
