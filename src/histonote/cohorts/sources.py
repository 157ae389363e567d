"""Reading what a cohort is joined from: slides, tables of labels, and mappings."""

import logging
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from histonote.cohort import FACTS, SlideRecord, check_row
from histonote.cohorts.specimens import CaseParts, read_case_parts
from histonote.errors import Failures, InputError, check_choice
from histonote.io.bags import bag_id, find_bags
from histonote.io.barcodes import read_barcode
from histonote.io.columns import (
    KEYS,
    PATIENT_COLUMNS,
    SLIDE_COLUMNS,
    columns_named,
    only_named,
    read_with_ids,
    row_split,
)
from histonote.io.ids import accession_key
from histonote.io.splits import split_name, without_remark
from histonote.io.storage import BAG_SUFFIXES, SLIDE_SUFFIXES, Paths, bare, check_file
from histonote.io.tables import (
    MAX_ID_CHARS,
    MissingColumnError,
    Row,
    Table,
    TableLike,
    column_name,
    id_key,
    is_missing,
    keyword,
    loose_name,
    parse_number,
    read_table,
    table_name,
)
from histonote.label_columns import LabelReader
from histonote.reports.evidence import SAVED_AS
from histonote.scheme import Label, Scheme
from histonote.slides.discovery import find_slides, slide_id
from histonote.targets.cells import NO_RESULT

log = logging.getLogger(__name__)

LINKS = (*FACTS, "block")
"""What a mapping or a pattern can say of a slide."""

_NOT_COPIED = re.compile(
    r"\w*(?:name|dob|address\w*|post(?:al)?code|zip(?:code)?|phone\w*|email|ssn)|text"
    r"|(?:patient|pat|pt)?birth|\w*birth(?:date|day|dt|d$|year|yr|month|place|time|city|town)\w*"
    r"|\w*(?:date|day|dt|year|yr|month|place|time|city|town)(?:of)?birth\w*"
)
_NAME_OF_THING = re.compile(
    r"\w*(?:gene|protein|marker|antibody|variant|mutation|fusion|pathway|signature|drug|agent"
    r"|medication|regimen|therapy|treatment|procedure|surgery|histology|morphology|diagnosis"
    r"|disease|cancer|tumou?r|type|grade|stage|class|category|cluster|pattern|organ|tissue|site"
    r"|assay|test|panel|scanner|study|trial|project|cohort|dataset|group|batch)name"
)
"""Any other name may be a person's."""
_MAX_VALUE_CHARS = 100


@dataclass(frozen=True, slots=True)
class KeyedRow:
    """What one row of a table says."""

    id: str
    facts: Mapping[str, str] = field(default_factory=dict)
    """Its filled cells, other than the labels."""
    labels: Mapping[str, Label] = field(default_factory=dict)
    """`Label.UNKNOWN` only where the row says so in order to overrule other tables."""
    row: int = 0
    other_organ: bool = False
    """Whether `label` found the report to be about another organ than the scheme's."""
    differs_by: tuple[str, ...] = ()
    """Has "specimen" or "block" if `label` found that the row does not hold for all of those."""


@dataclass(frozen=True)
class KeyedTable:
    """A table whose rows are about slides, reports or patients."""

    name: str
    key: str
    """One of `KEYS`."""
    statements: tuple[KeyedRow, ...]
    has_labels: bool = True
    values: tuple[str, ...] = ()
    """Its other columns, such as a mutation or an age, which the cohort takes over."""
    cases: Mapping[str, CaseParts] = field(default_factory=dict)
    """The specimens and blocks of each report, where `label` wrote them beside the table."""
    only_named: InputError | None = None
    """What stops the job unless its patients get their ids from elsewhere."""

    @property
    def is_mapping(self) -> bool:
        """Whether it gives only ids, splits and the like, and nothing to learn."""
        return not (self.has_labels or self.values)

    @property
    def stated(self) -> set[str]:
        """The columns, other than labels, in which some row says something."""
        return {name for row in self.statements for name in row.facts}


def own_columns(columns: Mapping[str, str] | None, scheme: Scheme) -> dict[str, str]:
    """Check a user's names for our columns, and return them as tables spell them."""
    own = {column_name(ours): column_name(theirs) for ours, theirs in (columns or {}).items()}
    for ours, theirs in own.items():
        check_choice("columns", ours, ["slide_id", *LINKS, "label", "diagnosis", *scheme.labels])
        if not theirs:
            raise InputError("columns", f"{ours} is given no column", f"write {ours}=YOURS")
    return own


def read_keyed_table(
    source: TableLike,
    scheme: Scheme,
    own: Mapping[str, str],
    slide_ids: Collection[str],
    failures: Failures,
    *,
    labelled: bool,
    new_split: bool = False,
) -> KeyedTable:
    """Read a table of labels and other values, or else a mapping, whose labels are not read."""
    try:
        table = read_with_ids(source, own, slide_ids, new_split=new_split)
    except MissingColumnError as error:
        splits = [name for name in error.first_row if split_name(name)]
        if labelled or not splits:
            raise
        return _clam_split(source, splits, slide_ids)
    key = next(key for key in KEYS if key in table.columns)
    reader = LabelReader(table, scheme) if labelled else None
    found = reader.found if reader else ()
    other_ids = columns_named((*SLIDE_COLUMNS, *PATIENT_COLUMNS), table.columns)
    taken = {*KEYS, *LINKS, *scheme.labels, *found, "format_version", "other_organ", "differs_by"}
    free = [name for name in table.columns if name not in taken]
    values = tuple(name for name in free if name not in other_ids and _is_value(table, name))
    if left_out := [name for name in free if name not in values]:
        message = "%s: columns that may identify a patient or hold free text are not copied: %s."
        log.info(message, table.place, ", ".join(left_out))
    distinct: dict[object, KeyedRow] = {}  # equal rows count once
    for each in _statements(table, key, values, reader, failures):
        distinct.setdefault((each.id, *each.facts.items(), *each.labels.items()), each)
    saved = source if isinstance(source, Path) else getattr(source, "attrs", {}).get(SAVED_AS)
    cases = read_case_parts(Path(saved), scheme) if saved and found and key == "report_id" else {}
    rows = tuple(distinct.values())
    return KeyedTable(table_name(source), key, rows, bool(found), values, cases, only_named(table))


def _is_value(table: Table, column: str) -> bool:
    """Names, addresses and free text teach nothing, and must not spread into further files."""
    is_short = all(len(row.cells[column]) <= _MAX_VALUE_CHARS for row in table.rows)
    names = loose_name(column), without_remark(column)
    return is_short and not any(
        _NOT_COPIED.fullmatch(name) and not _NAME_OF_THING.fullmatch(name) for name in names
    )


def _without_result(table: Table, column: str) -> set[str]:
    """The cells that count as empty. Beside `+`, `-` is a result, and so is `none` beside words."""
    cells = {row.cells[column] for row in table.rows}
    empty = {cell for cell in cells if is_missing(cell) or NO_RESULT.fullmatch(keyword(cell))}
    others = cells - empty
    has_words = any(math.isnan(parse_number(cell)) for cell in others)
    if has_words or not others:
        empty -= {cell for cell in empty if keyword(cell) == "none"}
    if not others or any("+" in cell for cell in others):
        empty.discard("-")
    is_numeric = any(not math.isnan(parse_number(cell)) for cell in others - {"-1"})
    return empty if is_numeric else empty | {"-1"}


def _statements(
    table: Table, key: str, values: Collection[str], reader: LabelReader | None, failures: Failures
) -> Iterator[KeyedRow]:
    empty = {name: _without_result(table, name) for name in values}
    for row in table.rows:
        labels = {}
        try:
            check_row(table, row, key)
            if reader:
                labels = reader.read(row) | dict.fromkeys(
                    reader.explicitly_unknown(row), Label.UNKNOWN
                )
        except InputError as error:
            failures.add(error)
        if 0 < len(row.cells[key]) <= MAX_ID_CHARS:
            other_organ = row.cells.get("other_organ") in ("1", "1.0")
            facts = _facts(row, [name for name in values if row.cells[name] not in empty[name]])
            parts = re.findall("specimen|block", row.cells.get("differs_by", ""))
            differs_by = tuple(parts) if key == "report_id" else ()
            yield KeyedRow(
                id_key(row.cells[key]), facts, labels, row.number, other_organ, differs_by
            )


def _facts(row: Row, values: Collection[str]) -> dict[str, str]:
    trusted = ("patient_id",) if row.misfit else (*LINKS, *values)  # a test patient must stay one
    cells = {name: id_key(row.cells[name]) for name in trusted if name in row.cells}
    cells["split"] = row_split(row)
    return {name: cell for name, cell in cells.items() if cell}


def _clam_split(source: TableLike, splits: Sequence[str], slide_ids: Collection[str]) -> KeyedTable:
    """Read one of CLAM's split files, which have a column of slides or patients for each split."""
    table = read_table(source, *splits)
    cells = [(row, name, row.cells[name]) for row in table.rows for name in splits]
    if all(keyword(cell) in ("true", "false") for *_, cell in cells):
        raise InputError(table.place, "has no column of slide ids", "give CLAM's splits_<k>.csv")
    statements = tuple(
        KeyedRow(id_key(cell), {"split": split_name(name) or ""}, row=row.number)
        for row, name, cell in cells
        if cell
    )
    slides = set(map(accession_key, slide_ids))
    of_slides = not slides or any(
        accession_key(bare(row.id)) in slides or read_barcode(row.id).slide for row in statements
    )
    key = "slide_id" if of_slides else "patient_id"
    return KeyedTable(table_name(source), key, statements, has_labels=False)


def slides_in_files(
    slides: Paths, features: Paths, failures: Failures
) -> tuple[list[SlideRecord], Counter[str]]:
    """Return a record for each slide or bag that is found, and how many files have each id."""
    kinds = (
        ("slide", find_slides(slides), SLIDE_SUFFIXES, slide_id),
        ("bag", find_bags(features), BAG_SUFFIXES, bag_id),
    )
    files: dict[str, dict[str, Path]] = {}
    counts = Counter[str]()
    for kind, paths, suffixes, id_of in kinds:
        ids = Counter[str]()
        for path in paths:
            try:
                if not path.is_file():  # a damaged slide has a row too, and fails when it is read
                    check_file(path, f"{kind}s", suffixes)
                ids[name := id_key(id_of(path))] += 1
                files.setdefault(name, {}).setdefault(kind, path)
            except InputError as error:
                if len(paths) == 1:
                    raise
                failures.add(error)
        counts |= ids  # a slide and its bag count as one
    records = [
        SlideRecord(name, slide=at.get("slide"), bag=at.get("bag")) for name, at in files.items()
    ]
    return records, counts
