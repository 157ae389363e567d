"""`cohort`: from slides and tables to one table."""

import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.assembly.barcodes import read_barcode
from histonote.assembly.inventory import slides_in_files, slides_in_tables
from histonote.assembly.joining import Joined, join
from histonote.assembly.merging import Remark
from histonote.assembly.paper import paper_sheets, paper_split
from histonote.assembly.sheets import Entry, Sheet, own_columns, read_sheet
from histonote.assembly.splitting import split
from histonote.cohort import FACTS, Case
from histonote.corrections import CORRECTIONS_FILE, read_corrections
from histonote.errors import Failures, InputError, check_choice
from histonote.files import PathLike, Paths, as_paths
from histonote.scheme import load_scheme
from histonote.tables import id_key, write_table

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuiltCohort:
    table: Path
    remarks: Path
    """The table of the four lists below."""
    labels: tuple[str, ...]
    cases: tuple[Case, ...]
    """One for every slide, labelled or not, in order of slide id."""
    unmatched_slides: tuple[Remark, ...]
    """Those for which no table of labels has a row."""
    unmatched_rows: tuple[Remark, ...]
    """The rows that no slide matches."""
    ambiguous: tuple[Remark, ...]
    """The slides that match several rows of one table, none of which is used, or several files."""
    conflicts: tuple[Remark, ...]
    """The rows that were overruled, or that contradict themselves."""
    failures: tuple[InputError, ...]


def build_cohort(
    tables: Paths,
    output: PathLike,
    *,
    slides: Paths = (),
    features: Paths = (),
    slide_ids: Iterable[str] = (),
    mapping: Paths = (),
    pattern: str | None = None,
    columns: Mapping[str, str] | None = None,
    corrections: PathLike | None = None,
    paper: PathLike | None = None,
    published_split: bool = False,
    test_share: float | None = None,
    hold_out: Sequence[str] = (),
    group_by: str | None = None,
    seed: int = 0,
    scheme: PathLike | None = None,
    labels: Sequence[str] | None = None,
) -> BuiltCohort:
    """Join slides, patients, reports and labels, and write a cohort table.

    Args:
        tables: Tables of labels, by `slide_id`, `report_id` or `patient_id`. The earlier overrule
            the later.
        output: The table to write. What needs a look goes beside it, in `<name>.remarks.csv`.
        slides, features, slide_ids: The slides, as files or folders of slides or of bags, or as
            ids. By default, those that the tables name.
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
    failures, hierarchy, path = Failures(), load_scheme(scheme), Path(output)
    names, own = hierarchy.choose(labels), own_columns(columns or {}, hierarchy)
    drawn = test_share is not None or bool(hold_out)
    _check_split(test_share, group_by, published_split, drawn, paper)
    tables, mapping = as_paths(tables), as_paths(mapping)
    _check_output(path, [*tables, *mapping])
    read = functools.partial(read_sheet, scheme=hierarchy, own=own, failures=failures)
    mappings = [read(each, labelled=False) for each in mapping]
    sheets = [read(each, labelled=True) for each in tables]
    if paper is not None:
        sheets = paper_sheets(Path(paper), sheets, hierarchy, published_split, failures)

    files = slides_in_files(slides, features, failures)
    ids = {*files, *map(id_key, slide_ids)} or slides_in_tables([*mappings, *sheets])
    sheets = [*_corrections(corrections), *sheets]
    joined = join(sorted(ids), sheets, hierarchy, mappings, pattern)
    _check_join(joined, sheets)
    joined.ambiguous += [
        Remark(slide, "", f"{count} files have this id")
        for slide, count in files.items()
        if count > 1
    ]

    cases = joined.cases
    if drawn:
        cases = split(cases, hierarchy, test_share or 0, hold_out, group_by, seed)
    elif paper is not None:
        cases = paper_split(cases, hierarchy, seed)
    _warn(cases)
    return _write(path, names, cases, joined, failures)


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


def _check_output(output: Path, inputs: Sequence[Path]) -> None:
    if output.resolve() in [path.resolve() for path in inputs]:
        cause = "is an input too, and would lose its other columns and rows"
        raise InputError(output, cause, "write to another file")


def _corrections(folder: PathLike | None) -> list[Sheet]:
    if folder is None:
        return []
    if not Path(folder).is_dir():
        raise InputError(Path(folder), "is no folder", "name the folder that review was given")
    saved = read_corrections(Path(folder)).labels
    entries = tuple(Entry(slide, labels=labels) for slide, labels in saved.items())
    return [Sheet(str(Path(folder, CORRECTIONS_FILE)), "slide_id", entries)]


def _check_join(joined: Joined, sheets: Sequence[Sheet]) -> None:
    if len(joined.unmatched_slides) == len(joined.cases):
        sheet = max(sheets, key=lambda each: len(each.entries))
        if not sheet.entries:
            raise InputError(sheet.name, "has no usable row", "give a table of labels")
        cause = (
            f"no row matches a slide: it has ids such as {sheet.entries[0].id}, and the slides "
            f"have {joined.cases[0].slide_id}"
        )
        raise InputError(sheet.name, cause, "join them with --mapping or --pattern")


def _warn(cases: Sequence[Case]) -> None:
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


def _write(
    path: Path, labels: tuple[str, ...], cases: Sequence[Case], joined: Joined, failures: Failures
) -> BuiltCohort:
    facts = [{**case.cells, "patient_id": case.patient_id, "split": case.split} for case in cases]
    filled = [name for name in FACTS if name == "patient_id" or any(row.get(name) for row in facts)]
    rows = (
        [case.slide_id, *map(row.get, filled), *(_cell(case, name) for name in labels)]
        for case, row in zip(cases, facts, strict=True)
    )
    write_table(path, ["slide_id", *filled, *labels], rows)
    kinds = ("unmatched_slides", "unmatched_rows", "ambiguous", "conflicts")
    lists = {kind: tuple(getattr(joined, kind)) for kind in kinds}
    remarks = path.with_suffix(".remarks.csv")
    write_table(
        remarks,
        ["kind", *Remark._fields],
        ((kind, *each) for kind in kinds for each in lists[kind]),
    )
    return BuiltCohort(path, remarks, labels, tuple(cases), **lists, failures=tuple(failures))


def _cell(case: Case, name: str) -> int | None:
    return int(case.labels[name]) if name in case.labels else None
