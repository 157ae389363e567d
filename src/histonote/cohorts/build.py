"""`cohort`: from slides and tables to one table."""

import dataclasses
import logging
import typing
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from histonote.cohort import (
    FACTS,
    Cohort,
    SlideRecord,
    check_named_columns,
    warn_of_validation,
    with_splits,
)
from histonote.cohorts.corrections import AppliedCorrections, apply_corrections
from histonote.cohorts.corrections_db import CORRECTIONS_FILE
from histonote.cohorts.join import CohortRemark, RemarkKind, join
from histonote.cohorts.matching import slides_in_tables
from histonote.cohorts.paper import paper_split, paper_tables
from histonote.cohorts.sources import (
    LINKS,
    KeyedRow,
    KeyedTable,
    own_columns,
    read_keyed_table,
    slides_in_files,
)
from histonote.cohorts.split import split
from histonote.errors import Failures, InputError, check_choice
from histonote.io.barcodes import read_barcode
from histonote.io.storage import (
    PathLike,
    Paths,
    as_path,
    as_private_as,
    check_replaceable,
    keep_copy,
    together,
)
from histonote.io.tables import TableLike, as_tables, shown, to_frame, write_table
from histonote.scheme import Label, Scheme, as_cells, load_scheme

if TYPE_CHECKING:
    import pandas

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class CohortRow:
    """One slide of a cohort. What no table says of it is empty."""

    slide_id: str
    patient_id: str
    report_id: str
    site: str
    source: str
    split: str
    labels: Mapping[str, Label]
    """The known labels only."""
    specimen: str = ""
    stain: str = ""
    values: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The filled cells of the tables' other columns, such as a mutation or an age."""


@dataclass(frozen=True, repr=False)
class CohortResult:
    """What `build_cohort` has written."""

    table: Path
    remarks_table: Path
    labels: tuple[str, ...]
    rows: tuple[CohortRow, ...]
    """One for every slide, labelled or not, in order of slide id."""
    remarks: tuple[CohortRemark, ...]
    failures: tuple[InputError, ...]

    def to_frame(self) -> "pandas.DataFrame":
        """Return the cohort table, with a row for each slide."""
        return to_frame(*_as_table(self.rows, self.labels))

    def __repr__(self) -> str:
        return f"<CohortResult {self.table}: {len(self.rows)} slides, {len(self.remarks)} remarks>"


@dataclass(frozen=True)
class JoinedCohort:
    """A cohort that has been joined, and is yet to be saved."""

    slides: Sequence[SlideRecord]
    """With the corrections."""
    uncorrected: Sequence[SlideRecord]
    labels: tuple[str, ...]
    values: tuple[str, ...]
    """The other columns that the tables gave."""
    remarks: Sequence[CohortRemark]
    corrections: AppliedCorrections | None
    from_reports: bool = False
    """In a run: whether what it learns was read from reports."""

    def as_cohort(self, path: Path, labelled: bool = True) -> Cohort:
        """The cohort as it would be read from `path`, where it is saved."""
        slides = []
        for row, slide in enumerate(self.slides, start=2):
            cells = dict.fromkeys(self.values, "") | {**slide.cells, "patient_id": slide.patient_id}
            slides.append(dataclasses.replace(slide, row=row, cells=cells))
        return Cohort(path, self.labels, with_splits(slides, labelled))


def build_cohort(
    tables: TableLike | Iterable[TableLike],
    output: PathLike,
    *,
    slides: Paths = (),
    features: Paths = (),
    mapping: TableLike | Iterable[TableLike] = (),
    pattern: str | None = None,
    columns: Mapping[str, str] | None = None,
    corrections: PathLike | None = None,
    paper: PathLike | None = None,
    published_split: bool = False,
    test_share: float | None = None,
    hold_out: str | Sequence[str] = (),
    group_by: str | None = None,
    seed: int = 0,
    scheme: PathLike | None = None,
    labels: str | Sequence[str] | None = None,
) -> CohortResult:
    """Join slides, patients, reports and labels, and write a cohort table.

    Args:
        tables: Tables of labels or other values, by slide, report or patient. The earlier overrule
            the later.
        output: The table to write. What needs a look goes beside it, in `<name>.remarks.csv`.
        slides, features: The slides, as files or folders of slides or of bags. By default, those
            that the tables name.
        mapping: Tables that give a slide's, report's or patient's other ids, site or split.
        pattern: A regular expression on slide ids, with groups named as those columns.
        columns: Our names of columns to the tables' own, such as `{"report_id": "Case No"}`.
        corrections: A folder that `review` has saved corrections in. They overrule every table.
        paper: The folder of the sheets behind Batchkala et al.'s dataset, which then is built.
        published_split: Split that dataset as its published tables do.
        test_share: Draw a new split, with this share of the patients for testing.
        hold_out: Draw a new split, with these sites or sources for testing.
        group_by: "site" or "source", to make up `test_share` from whole ones.
        seed: One seed gives one split.
        scheme: A TOML file of labels, or a shipped scheme's name; lung by default.
        labels: Write only these labels or tasks.

    Returns:
        The rows that were written, the remarks on the join, and the rows that failed.

    >>> result = build_cohort(["cohort.csv", "clinical.csv"], "joined.csv", slides="slides")
    >>> result.to_frame().query("luad == 1")[["slide_id", "egfr"]].iloc[0].tolist()
    ['S-01', 'MUT']
    """
    failures, rules, path = Failures(), load_scheme(scheme), as_path(output)
    names, held_out = rules.choose(labels), [hold_out] if isinstance(hold_out, str) else hold_out
    drawn = test_share is not None or bool(held_out)
    _check_split(test_share, group_by, published_split, drawn, paper)
    tables, mapping = as_tables(tables), as_tables(mapping)
    _check_output(path, [*tables, *mapping], rules)
    records, files = slides_in_files(slides, features, failures)
    labelled, mappings = read_tables(tables, mapping, columns, records, rules, failures, drawn)
    stated = {name for table in (*labelled, *mappings) for name in table.stated}
    check_named_columns(own_columns(columns, rules), stated)
    if drawn:
        labelled, mappings = _without_split(labelled), _without_split(mappings)
    if paper is not None:
        labelled = paper_tables(Path(paper), labelled, rules, published_split, failures)
    records = records or slides_in_tables([*mappings, *labelled])
    joined = join_cohort(records, labelled, mappings, pattern, rules, corrections, files)
    if drawn:
        chosen = split(
            joined.slides, rules, test_share or 0, held_out, group_by, seed, joined.values
        )
        joined = dataclasses.replace(joined, slides=chosen)
    elif paper is not None:
        joined = dataclasses.replace(joined, slides=paper_split(joined.slides, rules, seed))
    warn_of_leaks(joined.slides)
    with as_private_as([tables, mapping, path]):
        if path.is_file() and path.stat().st_size and not _remarks_path(path).exists():
            keep_copy(path)
        saved = dataclasses.replace(joined, labels=names if joined.labels else ())
        return save_cohort(path, saved, failures)


def _check_split(
    share: float | None, group_by: str | None, published: bool, drawn: bool, paper: PathLike | None
) -> None:
    if share is not None and not 0 < share < 1:
        raise InputError("test_share", f"{share:g} is not between 0 and 1", "give one such as 0.2")
    if group_by is not None:
        check_choice("group_by", group_by, ("site", "source"))
        if share is None:
            raise InputError("group_by", "there is no split to group", "add --test-share")
    if published and (drawn or paper is None):
        remedy = "use it with --paper, and without --test-share or --hold-out"
        raise InputError("published_split", "is Batchkala et al.'s own split", remedy)


def _check_output(path: Path, inputs: Sequence[TableLike], scheme: Scheme) -> None:
    if path.resolve() in [each.resolve() for each in inputs if isinstance(each, Path)]:
        cause = "is an input too, and would lose its other columns and rows"
        raise InputError(path, cause, "write to another file")
    remarks = _remarks_path(path)
    check_replaceable(remarks, "kind,id,table,detail")
    if remarks.exists():
        check_replaceable(path, "slide_id,patient_id")
    else:  # a cohort table that the user wrote gives way to the new one, and is kept
        check_replaceable(path, rf"slide_id(?:,(?:{'|'.join([*FACTS, *scheme.labels])}))+\r?\n")


def read_tables(
    tables: Sequence[TableLike],
    mapping: Sequence[TableLike],
    columns: Mapping[str, str] | None,
    slides: Sequence[SlideRecord],
    scheme: Scheme,
    failures: Failures,
    new_split: bool = False,
) -> tuple[list[KeyedTable], list[KeyedTable]]:
    """Read the tables of labels, and the mappings. A table that has only ids is a mapping."""
    own, ids = own_columns(columns, scheme), [slide.slide_id for slide in slides]

    def read(source: TableLike, labelled: bool) -> KeyedTable:
        return read_keyed_table(
            source, scheme, own, ids, failures, labelled=labelled, new_split=new_split
        )

    given = [read(each, True) for each in tables]
    labelled = [table for table in given if not table.is_mapping]
    links = [table for table in given if table.is_mapping]
    for table in links:
        if not labelled or not table.stated - {table.key}:
            remedy = f"name one as in --column {next(iter(scheme.labels))}=Tumour, or use --mapping"
            raise InputError(table.name, "has no column of labels or other values", remedy)
    return labelled, [*(read(each, False) for each in mapping), *links]


def _without_split(tables: Sequence[KeyedTable]) -> list[KeyedTable]:
    """Excluded rows stay excluded."""

    def cleared(row: KeyedRow) -> KeyedRow:
        facts = {k: v for k, v in row.facts.items() if k != "split" or v == "unused"}
        return dataclasses.replace(row, facts=facts)

    return [
        dataclasses.replace(table, statements=tuple(map(cleared, table.statements)))
        for table in tables
    ]


def join_cohort(
    slides: Sequence[SlideRecord],
    tables: Sequence[KeyedTable],
    mappings: Sequence[KeyedTable],
    pattern: str | None,
    scheme: Scheme,
    corrections: PathLike | None = None,
    files: Counter[str] | None = None,
) -> JoinedCohort:
    """Join the slides to the tables, and lay the corrections over the result.

    Args:
        files: How many files have each slide id.
    """
    slides = sorted(slides, key=lambda slide: slide.slide_id)
    uncorrected, remarks = join(slides, tables, scheme, mappings, pattern)
    if sum(each.kind == "unmatched_slides" for each in remarks) == len(slides):
        raise _nothing_matches(tables, slides[0])
    if not uncorrected:
        cause = f"every report is about another organ than the scheme's ({scheme.name})"
        raise InputError(tables[-1].name, cause, "choose the organ's scheme with --scheme")
    for table in (*tables, *mappings):
        if table.only_named and not any(slide.names_patient for slide in uncorrected):
            raise table.only_named
    remarks += [
        CohortRemark("ambiguous", slide, "", f"{count} files have this id")
        for slide, count in (files or {}).items()
        if count > 1
    ]
    applied = None
    if corrections is not None:
        if not (folder := Path(corrections)).is_dir():
            raise InputError(folder, "is not a folder", "name the folder that review was given")
        applied = apply_corrections(folder, uncorrected, scheme)
        remarks += _about_corrections(applied, str(folder / CORRECTIONS_FILE))
    values = tuple(dict.fromkeys(name for each in (*tables, *mappings) for name in each.values))
    has_labels = any(table.has_labels for table in tables) or (applied and applied.labels)
    labels = tuple(scheme.labels) if has_labels or not values else ()
    corrected = applied.slides if applied else uncorrected
    return JoinedCohort(corrected, uncorrected, labels, values, remarks, applied)


def _nothing_matches(tables: Sequence[KeyedTable], slide: SlideRecord) -> InputError:
    table = max(tables, key=lambda each: len(each.statements))
    if not table.statements:
        return InputError(table.name, "has no usable row", "give a table of labels")
    cause = (
        f"no row matches a slide: it has ids such as {shown(table.statements[0].id)}, and the "
        f"slides have {shown(slide.slide_id)}"
    )
    remedy = "join them with --mapping or --pattern, or take the reports' ids from --id-column"
    return InputError(table.name, cause, remedy)


def _about_corrections(applied: AppliedCorrections, name: str) -> list[CohortRemark]:
    details = dict.fromkeys(applied.orphans, "it has corrections, but is not among the slides")
    details |= dict.fromkeys(applied.sent_back, "its report has changed; review it again")
    return [CohortRemark("corrections", slide, name, detail) for slide, detail in details.items()]


def warn_of_leaks(slides: Sequence[SlideRecord]) -> None:
    """Log what may make the scores too high, and that only the user can know."""
    tested = {slide.patient for slide in slides if slide.split == "test"}
    labelled = [slide for slide in slides if slide.labels or slide.cells.keys() - LINKS]
    warn_of_validation(slides)
    if both := tested & {slide.patient for slide in labelled if slide.may_train}:
        message = "Patients with both test and training slides: %d. None of them is trained on."
        log.warning(message, len(both))
    if unnamed := sum(not slide.names_patient for slide in labelled):
        message = (
            "Labelled slides without a patient id: %d. Each report counts as one patient, "
            "so scores are too high if patients have several; use --column patient_id=YOURS."
        )
        log.warning(message, unnamed)
    reports = [read_barcode(slide.report_id) for slide in slides if slide.source == "CPTAC"]
    if by_case := sum(bool(report.patient) and not report.sample for report in reports):
        message = (
            "CPTAC slides that take their patient's report: %d. About one in ten is normal tissue, "
            "which its name does not tell; mark those as benign in a table before this."
        )
        log.warning(message, by_case)


def save_cohort(path: Path, cohort: JoinedCohort, failures: Failures) -> CohortResult:
    """Write the cohort table, and its remarks beside it."""
    kinds = typing.get_args(RemarkKind)
    remarks = tuple(sorted(cohort.remarks, key=lambda each: kinds.index(each.kind)))
    columns = [field.name for field in dataclasses.fields(CohortRemark)]
    with together():
        rows = write_slides(path, cohort.slides, cohort)
        write_table(_remarks_path(path), columns, map(dataclasses.astuple, remarks))
    return CohortResult(path, _remarks_path(path), cohort.labels, rows, remarks, tuple(failures))


def write_slides(
    path: Path, slides: Sequence[SlideRecord], cohort: JoinedCohort
) -> tuple[CohortRow, ...]:
    """Write `slides` as a table with the columns of `cohort`, and return its rows."""
    rows = tuple(_row(slide, cohort) for slide in slides)
    write_table(path, *_as_table(rows, cohort.labels))
    return rows


def _remarks_path(table: Path) -> Path:
    return table.with_suffix(".remarks.csv")


def _row(slide: SlideRecord, cohort: JoinedCohort) -> CohortRow:
    return CohortRow(
        *(slide.slide_id, slide.patient_id, slide.report_id, slide.site, slide.source, slide.split),
        labels={name: slide.labels[name] for name in cohort.labels if name in slide.labels},
        specimen=slide.cells.get("specimen", ""),
        stain=slide.stain,
        values={name: slide.cells[name] for name in cohort.values if name in slide.cells},
    )


def _as_table(
    rows: Sequence[CohortRow], labels: Sequence[str]
) -> tuple[list[str], list[list[object]]]:
    filled = [name for name in FACTS[1:] if any(getattr(row, name) for row in rows)]
    facts = ["slide_id", "patient_id", *filled]
    values = list(dict.fromkeys(name for row in rows for name in row.values))
    cells = [
        [
            *(getattr(row, name) for name in facts),
            *as_cells(row.labels, labels),
            *map(row.values.get, values),
        ]
        for row in rows
    ]
    return [*facts, *labels, *values], cells
