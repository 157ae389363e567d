"""`cohort`: from slides and tables to one table."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from histonote.cohort import SlideRecord
from histonote.cohorts.barcodes import read_barcode
from histonote.cohorts.corrections import read_corrections
from histonote.cohorts.corrections_db import CORRECTIONS_FILE
from histonote.cohorts.join import CohortRemark, CohortResult, join, write_cohort
from histonote.cohorts.paper import paper_split, paper_tables
from histonote.cohorts.sources import (
    KeyedTable,
    Statement,
    own_columns,
    read_keyed_table,
    slides_in_files,
    slides_in_tables,
)
from histonote.cohorts.split import split
from histonote.errors import Failures, InputError, check_choice
from histonote.io.storage import PathLike, Paths, as_paths
from histonote.io.tables import id_key, shown
from histonote.scheme import Scheme, load_scheme

log = logging.getLogger(__name__)


def build_cohort(
    tables: Paths,
    output: PathLike,
    *,
    slides: Paths = (),
    features: Paths = (),
    mapping: Paths = (),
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
        tables: Tables of labels, by `slide_id`, `report_id` or `patient_id`. The earlier overrule
            the later.
        output: The table to write. What needs a look goes beside it, in `<name>.remarks.csv`.
        slides, features: The slides, as files or folders of slides or of bags. By default, those
            that the tables name.
        mapping: Tables that give a slide's, report's or patient's other ids, site, source or split.
        pattern: A regular expression on slide ids, with groups named as those columns.
        columns: Our names of columns to the tables' own, such as `{"report_id": "Accession"}`.
        corrections: A folder that `review` has saved corrections in. They overrule every table.
        paper: The folder of the sheets behind the first paper's dataset, which then is built.
        published_split: Split that dataset as its published tables do.
        test_share: Draw a new split, with this share of the patients for testing.
        hold_out: Draw a new split, with these sites or sources for testing.
        group_by: "site" or "source", to make up `test_share` from whole ones.
        seed: One seed gives one split.
        scheme: A TOML file of labels; the lung scheme by default.
        labels: Write only these labels or tasks.
    """
    failures, rules, path = Failures(), load_scheme(scheme), Path(output)
    names, places = rules.choose(labels), [hold_out] if isinstance(hold_out, str) else hold_out
    drawn = test_share is not None or bool(places)
    _check_split(test_share, group_by, published_split, drawn, paper)
    labelled, mappings = _read(tables, mapping, path, columns, rules, failures)
    if paper is not None:
        labelled = paper_tables(Path(paper), labelled, rules, published_split, failures)

    files = slides_in_files(slides, features, failures)
    ids = files or slides_in_tables([*mappings, *labelled])
    cases, remarks = _join(ids, [*_corrections(corrections), *labelled], rules, mappings, pattern)
    remarks += [
        CohortRemark("ambiguous", slide, "", f"{count} files have this id")
        for slide, count in files.items()
        if count > 1
    ]

    if drawn:
        cases = split(cases, rules, test_share or 0, places, group_by, seed)
    elif paper is not None:
        cases = paper_split(cases, rules, seed)
    _warn(cases)
    return write_cohort(path, names, cases, remarks, failures)


def build_for_slides(
    tables: Paths,
    output: Path,
    *,
    slide_ids: Iterable[str],
    scheme: Scheme,
    mapping: Paths = (),
    pattern: str | None = None,
    columns: Mapping[str, str] | None = None,
    corrections: Path | None = None,
) -> CohortResult:
    """`build_cohort` for slides that have been found already. It draws no split."""
    failures = Failures()
    labelled, mappings = _read(tables, mapping, output, columns, scheme, failures)
    ids = set(map(id_key, slide_ids))
    cases, remarks = _join(ids, [*_corrections(corrections), *labelled], scheme, mappings, pattern)
    _warn(cases)
    return write_cohort(output, tuple(scheme.labels), cases, remarks, failures)


def _check_split(
    share: float | None, group_by: str | None, published: bool, drawn: bool, paper: PathLike | None
) -> None:
    if share is not None and not 0 < share < 1:
        raise InputError("test_share", f"{share:g} is no share", "give one such as 0.2")
    if group_by is not None:
        check_choice("group_by", group_by, ("site", "source"))
        if share is None:
            raise InputError("group_by", "there is no split to group", "add --test-share")
    if published and (drawn or paper is None):
        remedy = "use it with --paper, and without --test-share or --hold-out"
        raise InputError("published_split", "is the first paper's own split", remedy)


def _read(
    tables: Paths,
    mapping: Paths,
    output: Path,
    columns: Mapping[str, str] | None,
    scheme: Scheme,
    failures: Failures,
) -> tuple[list[KeyedTable], list[KeyedTable]]:
    """The tables of labels, and the mappings."""
    tables, mapping, own = as_paths(tables), as_paths(mapping), own_columns(columns or {}, scheme)
    if output.resolve() in [path.resolve() for path in (*tables, *mapping)]:
        cause = "is an input too, and would lose its other columns and rows"
        raise InputError(output, cause, "write to another file")
    return (
        [read_keyed_table(path, scheme, own, failures, labelled=True) for path in tables],
        [read_keyed_table(path, scheme, own, failures, labelled=False) for path in mapping],
    )


def _corrections(folder: PathLike | None) -> list[KeyedTable]:
    if folder is None:
        return []
    if not Path(folder).is_dir():
        raise InputError(Path(folder), "is no folder", "name the folder that review was given")
    saved = read_corrections(Path(folder)).labels
    statements = tuple(Statement(slide, labels=labels) for slide, labels in saved.items())
    return [KeyedTable(str(Path(folder, CORRECTIONS_FILE)), "slide_id", statements)]


def _join(
    ids: Iterable[str],
    tables: Sequence[KeyedTable],
    scheme: Scheme,
    mappings: Sequence[KeyedTable],
    pattern: str | None,
) -> tuple[list[SlideRecord], list[CohortRemark]]:
    """Raises if no slide finds a row."""
    joined = join(sorted(ids), tables, scheme, mappings, pattern)
    if sum(each.kind == "unmatched_slides" for each in joined.remarks) < len(joined.cases):
        return joined.cases, joined.remarks
    table = max(tables, key=lambda each: len(each.statements))
    if not table.statements:
        raise InputError(table.name, "has no usable row", "give a table of labels")
    cause = (
        f"no row matches a slide: it has ids such as {shown(table.statements[0].id)}, and the "
        f"slides have {shown(joined.cases[0].slide_id)}"
    )
    raise InputError(table.name, cause, "join them with --mapping or --pattern")


def _warn(cases: Sequence[SlideRecord]) -> None:
    tested = {case.patient for case in cases if case.split == "test"}
    if both := tested & {case.patient for case in cases if case.labels and case.split != "test"}:
        log.warning("Patients with both test and other slides: %d; audit lists them.", len(both))
    reports = [read_barcode(case.report_id) for case in cases if case.source == "CPTAC"]
    if by_case := sum(bool(report.patient) and not report.sample for report in reports):
        message = (
            "CPTAC slides that take their patient's report: %d. Many CPTAC slides are normal "
            "tissue, which their names do not tell; mark those benign in an earlier table."
        )
        log.warning(message, by_case)
