"""Which part of a case a slide shows, and so whether the report's diagnosis is the slide's."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from histonote.io.tables import id_key, read_table
from histonote.label_columns import LabelReader
from histonote.reports.evidence import BLOCK_LABEL, sibling_path
from histonote.scheme import Label, Scheme, parse_label

_NOT_TUMOUR = re.compile(
    r"(?<![^\W_])(?:normal|nat|uninvolved|margin|non[\W_]?tumou?r|(?P<node>ln|node))(?![^\W\d_])",
    re.I,
)


@dataclass(frozen=True)
class CaseParts:
    """What one report says of its specimens and blocks."""

    specimens: dict[str, Mapping[str, Label]] = field(default_factory=dict)
    """The labels of each specimen that has a letter or a number."""
    without_tumour: set[str] = field(default_factory=set)
    """The blocks that its block key describes as something other than the tumour."""
    beside_tumour: set[str] = field(default_factory=set)
    """Those that it leaves in doubt, while it places their specimen's tumour in other blocks."""
    unlettered: list[Mapping[str, Label]] = field(default_factory=list)
    """The labels of each specimen that has no letter or number."""
    with_several_tumours: set[str] = field(default_factory=set)
    """The specimens whose tumours differ. One with no letter or number is the empty string."""
    blocks: dict[str, Mapping[str, Label]] = field(default_factory=dict)
    """Every block of its key, with the labels of its own tumour if the specimen has several."""

    def has(self, part: str) -> bool:
        """Whether the table of specimens, or that of blocks, has a row for the report."""
        return bool(self.blocks if part == "block" else self.specimens or self.unlettered)


def read_case_parts(labels: Path, scheme: Scheme) -> dict[str, CaseParts]:
    """Read the tables of specimens and blocks that `label` has written beside `labels`."""
    cases: dict[str, CaseParts] = defaultdict(CaseParts)
    if (path := sibling_path(labels, "specimens")).is_file():
        table = read_table(path, "report_id")
        reader = LabelReader(table, scheme)
        for row in table.rows:
            case = cases[id_key(row.cells["report_id"])]
            if specimen := row.cells.get("specimen", "").upper():
                case.specimens[specimen] = reader.read(row)
            else:
                case.unlettered.append(reader.read(row))
            if parse_label(row.cells.get("tumours_differ", "")) is Label.PRESENT:
                case.with_several_tumours.add(specimen)
    if (path := sibling_path(labels, "blocks")).is_file():
        blocks = [row.cells for row in read_table(path, "report_id").rows]
        located = {(b["report_id"], b.get("specimen")) for b in blocks if b.get("tumour") == "1"}
        for cells in blocks:
            case, tumour = cases[id_key(cells["report_id"])], cells.get("tumour")
            own = {n: parse_label(cells.get(BLOCK_LABEL.format(n), "")) for n in scheme.labels}
            known = {n: label for n, label in own.items() if label is not None and label >= 0}
            case.blocks[cells["block"].upper()] = known
            if tumour == "0":
                case.without_tumour.add(cells["block"].upper())
            elif not tumour and (cells["report_id"], cells.get("specimen")) in located:
                case.beside_tumour.add(cells["block"].upper())
    return dict(cases)


class Shows(Enum):
    DIAGNOSIS = auto()
    """The slide takes the report's labels."""
    OWN_SPECIMEN = auto()
    """It takes those of its own specimen or tumour, which are not the report's."""
    NO_TUMOUR = auto()
    UNCLEAR = auto()


class Part(NamedTuple):
    shows: Shows
    labels: Mapping[str, Label]
    reason: str = ""


def part_shown(
    case: CaseParts,
    reported: Mapping[str, Label],
    specimen: str,
    block: str,
    rest: str,
    benign: Collection[str],
) -> Part:
    """Decide which of a report's labels a slide takes.

    Args:
        reported: The labels of the report as a whole.
        specimen, block: The slide's, or "" where nothing says.
        rest: What follows the report's id in the slide's name.
    """

    def has_tumour(labels: Mapping[str, Label]) -> bool:
        return any(label.target == 1 and name not in benign for name, label in labels.items())

    if any(labels != case.unlettered[0] for labels in case.unlettered):
        said = "has specimens with different diagnoses and no letters"
        return Part(Shows.UNCLEAR, {}, f"its report {said}; give its labels in a table by slide")
    specimens = case.specimens
    differ = any(labels != specimens[min(specimens)] for labels in specimens.values())
    if own := specimens.get(specimen):  # the tumour's own specimen may have lost its letter
        differ |= any(own.get(name) is Label.ABSENT for name in reported if reported[name] > 0)
    if specimen not in specimens and differ:
        said = (
            f"does not list specimen {specimen}"
            if specimen
            else "has specimens with different diagnoses"
        )
        return Part(Shows.UNCLEAR, {}, f"its report {said}; give its specimen with --mapping")
    if (
        specimen not in specimens
        and specimen.isalpha()
        and block
        and any(map(str.isalpha, specimens))
    ):
        return Part(Shows.UNCLEAR, {}, f"its report does not list specimen {specimen}")
    block = _name_in_key(specimens, specimen, block)
    several = (
        case.with_several_tumours & {specimen} if own is not None else case.with_several_tumours
    )
    if several:
        shared = specimens.get(min(several), case.unlettered[0] if case.unlettered else {})
        said = "its specimen has separate tumours that differ, and no block key says which it shows"
        part = Part(Shows.UNCLEAR, shared if has_tumour(shared) else {}, said)
        if labels := case.blocks.get(block):
            part = Part(Shows.OWN_SPECIMEN, labels)
        return _other_tissue(case, block, rest, differ) or part
    part = Part(Shows.DIAGNOSIS, reported)
    tumours = {name for name, labels in specimens.items() if has_tumour(labels)}
    if differ and not (tumours | case.with_several_tumours == {specimen} and has_tumour(reported)):
        part = Part(Shows.OWN_SPECIMEN, specimens[specimen])
    doubt = _other_tissue(case, block, rest, differ) if has_tumour(part.labels) else None
    return doubt or part


def _name_in_key(specimens: Collection[str], specimen: str, block: str) -> str:
    """A number alone is a block of the first specimen. So is a letter, if the report lists none."""
    if block.isdigit():
        return min(specimens, default="A") + block
    return f"1{specimen}" if specimen and not block and not specimens else block


def _other_tissue(case: CaseParts, block: str, rest: str, differ: bool) -> Part | None:
    """What keeps a slide of a specimen with tumour from taking its labels, if anything does."""
    if block in case.without_tumour:
        return Part(Shows.NO_TUMOUR, {}, f"its report says that block {block} is not the tumour")
    if (word := _NOT_TUMOUR.search(rest)) and not (word["node"] and differ):
        return Part(Shows.NO_TUMOUR, {}, f"its name says {word[0]}, so it gets no labels")
    if block in case.beside_tumour:
        return Part(Shows.UNCLEAR, {}, f"its report places the tumour in other blocks than {block}")
    return None
