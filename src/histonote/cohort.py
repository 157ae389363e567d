"""The cohort: a record for each slide, with its patient, its split and its known labels."""

import dataclasses
import functools
import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.errors import Failures, InputError
from histonote.io.barcodes import read_barcode
from histonote.io.columns import KEYS, only_named, read_with_ids, row_split
from histonote.io.ids import (
    accession_key,
    name_parts,
    numbered_like_stains,
    patient_key,
    stain_in_name,
    stain_name,
)
from histonote.io.storage import bare
from histonote.io.tables import (
    MAX_ID_CHARS,
    Row,
    Table,
    TableLike,
    column_name,
    id_key,
    listed,
    shown,
    table_name,
)
from histonote.label_columns import LabelReader
from histonote.scheme import Label, Scheme

log = logging.getLogger(__name__)

FACTS = ("patient_id", "report_id", "site", "source", "split", "specimen", "stain")
"""The columns that describe a slide and are not labels."""


@dataclass(frozen=True)
class SlideRecord:
    """All that is known of one slide. Each stage fills in what it finds out."""

    slide_id: str
    patient_id: str = ""
    """Empty where nothing names one."""
    split: str = ""
    """"train", "val", "test" or "unused"; empty where no split is given."""
    labels: Mapping[str, Label] = dataclasses.field(default_factory=dict)
    """The known labels only."""
    cells: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)
    """The slide's whole row of its table, by column."""
    slide: Path | None = None
    bag: Path | None = None
    status: str = ""
    """How its extraction ended, as in `status.csv`; empty until it has been extracted."""
    message: str = ""
    row: int = dataclasses.field(default=0, compare=False)
    """The number of its row, as a spreadsheet shows it; 0 if it is not from a table."""

    @functools.cached_property
    def patient(self) -> str:
        """The key that groups a patient's slides. Without a patient, it is the report or slide."""
        return patient_key(self.patient_id or self.report_id) or f"slide {self.slide_id}"

    @property
    def names_patient(self) -> bool:
        """Whether the patient is known, so that no other slides can be theirs unnoticed."""
        stands_in = self.patient_id in ("", self.report_id)
        return not stands_in or bool(read_barcode(self.patient_id).patient)

    @property
    def may_train(self) -> bool:
        """Whether its split allows a model to learn from it."""
        return self.split in ("", "train", "val")

    @property
    def source(self) -> str:
        return id_key(self.cells.get("source", ""))

    @property
    def site(self) -> str:
        return id_key(self.cells.get("site", ""))

    @property
    def report_id(self) -> str:
        return id_key(self.cells.get("report_id", ""))

    @property
    def stain(self) -> str:
        """`he`, `frozen` or another stain such as `ttf1`; empty where nothing says."""
        if "stain" in self.cells:
            return stain_name(self.cells["stain"])
        return stain_in_name(self.slide_id)

    def targets(self, names: Sequence[str]) -> list[int]:
        return [self.labels.get(name, Label.UNKNOWN).target for name in names]


@dataclass(frozen=True)
class Cohort:
    path: Path
    """Where it was read from, for messages."""
    labels: tuple[str, ...]
    """The scheme's labels that the table has a column for, or names in one."""
    slides: tuple[SlideRecord, ...]
    repeated: tuple[str, ...] = ()
    """The slides that have several rows."""

    def named_as(self, slide_ids: Collection[str]) -> "Cohort":
        """Spell each slide's id as in `slide_ids`, where only one of those can be meant.

        So `scans/a.svs` becomes `a`, and `70470.0` becomes `70470`. It cannot be done on reading,
        as some tools name the bag `a.svs.h5`.
        """
        taken = {slide.slide_id for slide in self.slides}
        free = _by_key(name for name in slide_ids if name not in taken)
        lost = _by_key(name for name in taken if name not in slide_ids)
        names = {
            ours[0]: free[key][0] for key, ours in lost.items() if len(ours) == len(free[key]) == 1
        }
        slides = (
            dataclasses.replace(slide, slide_id=names[slide.slide_id])
            if slide.slide_id in names
            else slide
            for slide in self.slides
        )
        return dataclasses.replace(self, slides=tuple(slides))


def _by_key(names: Iterable[str]) -> defaultdict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[accession_key(bare(name)) or name].append(name)
    return groups


def read_cohort(
    source: TableLike,
    scheme: Scheme,
    failures: Failures,
    *,
    slide_ids: Collection[str] | None = None,
    labelled: bool | None = True,
    columns: Mapping[str, str] | None = None,
) -> Cohort:
    """Read a cohort table. A faulty row goes to `failures` and loses its labels.

    It keeps its patient and split, so that a typing error cannot move a test patient into training.

    Args:
        slide_ids: The slides at hand. A table by patient or by report is spread over those whose
            names say that they belong to a row. Without them, each of its rows counts as a slide.
            A mapping also gives each slide's patient, where that is known.
        labelled: Whether to read the scheme's labels; None to read them if there are any. Other
            values are in each record's `cells`.
        columns: Our names of columns to the table's own.
    """
    own = {column_name(ours): column_name(theirs) for ours, theirs in (columns or {}).items()}
    table = read_with_ids(source, own, slide_ids or ())
    check_named_columns(own, table.columns)
    if not table.rows:
        raise InputError(table.place, "has no rows", "give a row for each slide or patient")
    key = next(key for key in KEYS if key in table.columns)
    reader = None if labelled is False else LabelReader(table, scheme)
    reader = reader if reader and reader.found else None
    if labelled and not reader:
        cause = f"has no label column (found {listed(table.columns)})"
        remedy = f"name one with --target, or call it one of {', '.join(scheme.labels)}"
        raise InputError(table.place, cause, remedy)
    slides = [_record(table, row, key, reader, failures) for row in table.rows]
    if key != "slide_id":
        tested = {slide.patient for slide in slides if slide.split == "test"}
        slides = [
            slide for slide in slides if not (reader and slide.cells.get("other_organ") == "1")
        ]
        slides = without_test_patients(_spread(table, key, slides, slide_ids), tested)
        if key == "report_id" and slide_ids:
            _check_whole_cases(table, slides)
    if (error := only_named(table)) and not any(slide.names_patient for slide in slides):
        raise error
    slides = _without_false_stains(slides)
    names = reader.columns if reader else ()
    if reader and not names:
        names, slides = _completed(slides, scheme)
    counts = Counter(slide.slide_id for slide in slides if slide.slide_id)
    repeated = tuple(name for name, count in counts.items() if count > 1)
    slides = list(_without_repeats(table, slides, failures) if reader else _distinct(slides))
    warn_of_validation(slides)
    cohort = Cohort(Path(table_name(source)), names, with_splits(slides, bool(reader)), repeated)
    return cohort if slide_ids is None else cohort.named_as(slide_ids)


def check_named_columns(own: Mapping[str, str], found: Collection[str]) -> None:
    """Refuse a mistyped name of the patients' column or the split's: test patients would leak.

    Args:
        found: Our names of the columns that the tables have.
    """
    for ours in ("patient_id", "split"):
        if ours in own and ours not in found:
            cause = f"no table has a column {own[ours]} with the {ours}"
            remedy = "check that name; if it is in the reports, give this option to `label`"
            raise InputError("--column", cause, remedy)


def check_row(table: Table, row: Row, key: str) -> None:
    """Raise unless the row lines up with the header, and has an id in the column `key`."""
    table.check_fit(row)
    if not row.cells[key]:
        raise table.error(row, f"{key} is empty", "fill it in or remove the row")
    if len(row.cells[key]) > MAX_ID_CHARS:
        cause = f"{key} has over {MAX_ID_CHARS} characters"
        raise table.error(row, cause, "check that this column holds the ids")


def _record(
    table: Table, row: Row, key: str, reader: LabelReader | None, failures: Failures
) -> SlideRecord:
    cells, labels = row.cells, {}
    try:
        check_row(table, row, key)
        labels = reader.read(row) if reader else {}
    except InputError as error:
        failures.add(error)
        if row.misfit:
            cells = {name: cell * (name in (*KEYS, *FACTS)) for name, cell in cells.items()}
    record = SlideRecord(
        id_key(cells.get("slide_id", "")),
        id_key(cells.get("patient_id", "")),
        row_split(row),
        labels,
        cells,
        row=row.number,
    )
    return _with_barcode(record)


def _with_barcode(slide: SlideRecord) -> SlideRecord:
    """TCGA's and CPTAC's names give the patient, and TCGA's the site, where the table does not."""
    barcode = read_barcode(slide.slide_id or slide.report_id)
    if barcode.patient and slide.patient_id in ("", slide.slide_id):
        slide = dataclasses.replace(slide, patient_id=barcode.patient)
    if patient := read_barcode(slide.patient_id).patient:  # the table may name a sample of theirs
        slide = dataclasses.replace(slide, patient_id=patient)
    if barcode.site and "site" not in slide.cells:
        slide = dataclasses.replace(slide, cells={**slide.cells, "site": barcode.site})
    return slide


def _without_false_stains(slides: Sequence[SlideRecord]) -> list[SlideRecord]:
    numbers = numbered_like_stains(slide.slide_id for slide in slides)

    def is_false(slide: SlideRecord) -> bool:
        named = "" if "stain" in slide.cells else slide.stain
        return bool(named) and named in (*numbers, slide.patient_id.casefold())

    return [
        dataclasses.replace(slide, cells={**slide.cells, "stain": ""}) if is_false(slide) else slide
        for slide in slides
    ]


def _spread(
    table: Table, key: str, rows: Sequence[SlideRecord], slide_ids: Collection[str] | None
) -> list[SlideRecord]:
    """Give each slide the rows of the patient or report that its name begins with."""
    owner = key.removesuffix("_id")
    remedy = "add a column slide_id, or join it to the slides with `histonote cohort --mapping`"
    if slide_ids is None:
        return [dataclasses.replace(row, slide_id=id_key(row.cells[key])) for row in rows]
    by_id = defaultdict(list)
    for row in rows:
        by_id[accession_key(read_barcode(row.cells[key]).patient or row.cells[key])].append(row)
    by_id.pop("", None)
    patients = slide_ids if isinstance(slide_ids, Mapping) and key == "patient_id" else {}
    slides = []
    for name in sorted(slide_ids):
        barcode = read_barcode(name)
        parts = [barcode.patient] if barcode.patient else [p.text for p in name_parts(name)]
        found = {accession_key(part) for part in (name, *parts)} & by_id.keys()
        found = found or {accession_key(patients.get(name, ""))} & by_id.keys()
        if len(found) == 1 and not barcode.is_normal_tissue:
            slides += [dataclasses.replace(row, slide_id=name) for row in by_id[found.pop()]]
    if rows and not slides:
        cause = f"no slide's name begins with one of its ids, such as {shown(rows[0].cells[key])}"
        raise InputError(table.place, cause, remedy)
    count = len({slide.slide_id for slide in slides})
    log.info("%s: %d of %d slides belong to a %s in it.", table.place, count, len(slide_ids), owner)
    return list(map(_with_barcode, slides))


def _check_whole_cases(table: Table, slides: Sequence[SlideRecord]) -> None:
    """Only `cohort` gives a slide the diagnosis of its own specimen and block."""
    for slide in (each for each in slides if each.cells.get("differs_by")):
        is_whole = accession_key(slide.slide_id) == accession_key(slide.report_id)
        if not is_whole and not read_barcode(slide.slide_id).source:
            cause = (
                f"is by report, and slide {shown(slide.slide_id)} is one part of a case whose "
                "specimens or blocks differ"
            )
            raise InputError(table.place, cause, "join it with `histonote cohort` first")


def _completed(
    slides: Sequence[SlideRecord], scheme: Scheme
) -> tuple[tuple[str, ...], list[SlideRecord]]:
    """Where one column names what is present: those labels, and the absences that follow."""
    implied = [scheme.implied(slide.labels) for slide in slides]
    present = {name for labels in implied for name, label in labels.items() if label.target == 1}
    return tuple(name for name in scheme.labels if name in present), [
        dataclasses.replace(
            slide, labels={name: labels[name] for name in labels if name in present}
        )
        for slide, labels in zip(slides, implied, strict=True)
    ]


def _distinct(slides: Iterable[SlideRecord]) -> Iterable[SlideRecord]:
    """Equal rows count once. Rows that differ are kept, for the target to compare its values."""
    distinct: dict[object, SlideRecord] = {}
    for slide in slides:
        distinct.setdefault((slide.slide_id, *slide.cells.values()), slide)
    return distinct.values()


def _without_repeats(
    table: Table, slides: Sequence[SlideRecord], failures: Failures
) -> Iterator[SlideRecord]:
    """Equal rows of one slide count once. Rows that differ all lose their labels."""
    by_slide = defaultdict(list)
    for slide in slides:
        by_slide[slide.slide_id].append(slide)
    for first, *repeats in by_slide.values():
        conflicts = [slide for slide in repeats if slide != first]
        yield dataclasses.replace(first, labels={}) if conflicts else first
        for slide in conflicts:
            if slide.slide_id:
                place = f"{table.place}, row {slide.row}"
                cause = f"slide {shown(slide.slide_id)} is also in row {first.row}, which differs"
                failures.add(InputError(place, cause, "keep one of the two rows"))
            yield dataclasses.replace(slide, labels={})


def without_test_patients(slides: Sequence[SlideRecord], tested: set[str]) -> list[SlideRecord]:
    """Mark as unused the training slides of `tested` patients whose test slides are not here."""
    absent = tested - {slide.patient for slide in slides if slide.split == "test"}
    return [
        dataclasses.replace(slide, split="unused")
        if slide.may_train and slide.patient in absent
        else slide
        for slide in slides
    ]


def warn_of_validation(slides: Sequence[SlideRecord]) -> None:
    """A clinical study's validation cohort is its test set, and a model's is not."""
    splits = Counter(slide.split for slide in slides)
    if splits["val"] and not splits["test"]:
        message = (
            "Validation slides: %d, and no test slides. Validation slides are used in training; "
            "to hold them out, write test as their split."
        )
        log.warning(message, splits["val"])


def with_splits(slides: Sequence[SlideRecord], labelled: bool = True) -> tuple[SlideRecord, ...]:
    """Mark as unused the slides that a split leaves out.

    A split that only names its test slides leaves the rest for training. One that names its
    training slides too does not, unless a slide's patient is among them.
    """
    if not any(slide.split == "train" for slide in slides):
        return tuple(slides)
    training = {slide.patient for slide in slides if slide.split in ("train", "val")}

    def is_left_out(slide: SlideRecord) -> bool:
        return (
            not slide.split and slide.patient not in training and bool(slide.labels or not labelled)
        )

    if count := sum(map(is_left_out, slides)):
        log.warning("Slides that are in no split, and so are not trained on: %d.", count)
    return tuple(
        dataclasses.replace(slide, split="unused") if is_left_out(slide) else slide
        for slide in slides
    )
