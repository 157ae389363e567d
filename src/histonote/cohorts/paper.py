"""The combined dataset of Batchkala et al. (section 3), from the sheets behind their Table 1."""

import dataclasses
import functools
import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from histonote.cohort import SlideRecord
from histonote.cohorts.sources import KeyedRow, KeyedTable
from histonote.cohorts.split import split
from histonote.errors import Failures, InputError
from histonote.io.barcodes import read_barcode
from histonote.io.columns import read_with_ids
from histonote.io.storage import bare, read_bytes
from histonote.io.tables import Table, read_table, shown
from histonote.io.text import decode
from histonote.scheme import Label, Scheme, load_scheme

log = logging.getLogger(__name__)

_TCGA = "tcga_classes_extended_info.csv"
_CPTAC = "tcia_cptac_luad_lusc_cohort.csv"
_CPTAC_FILES = "tcia_cptac_md5sum_hashes.txt"
_DHMC = "DHMC_MetaData_Release_1.0.csv"
_PUBLISHED = {"train": "published_trainval.csv", "test": "published_test.csv"}
_TEST_SHARES = {"TCGA": 0.2, "CPTAC": 0.5}
# The paper leaves out the slides that Li et al. did. The sheet does not mark them.
_EXCLUDED = tuple(
    f"TCGA-05-{person}-01Z-00-DX1" for person in (4384, 4410, 4425, 5420, 5423, 5425, 5715)
)


def paper_tables(
    folder: Path, own: Sequence[KeyedTable], scheme: Scheme, published: bool, failures: Failures
) -> list[KeyedTable]:
    """The user's `own` tables, which join as the private DART slides did, and the public three."""
    if missing := [name for name in load_scheme().labels if name not in scheme.labels]:
        cause = f"the paper's dataset has the label {missing[0]}, which this scheme lacks"
        raise InputError("scheme", cause, "use the lung scheme")
    splits = _published_splits(folder) if published else None
    readers = {"TCGA": (_TCGA, _tcga), "CPTAC": (_CPTAC, _cptac), "DHMC": (_DHMC, _dhmc)}
    tables = []
    for source, (name, read) in readers.items():
        statements = []
        for statement in read(folder / name, scheme):
            facts = {**statement.facts, "source": source}
            if splits is not None:
                if (side := splits.get(_barcode_or_id(statement.id))) is None:
                    cause = f"slide {statement.id} is in neither published table, so it is left out"
                    failures.add(InputError(folder / name, cause, "draw a new split to keep it"))
                    continue
                facts["split"] = side
            statements.append(dataclasses.replace(statement, facts=facts))
        tables.append(KeyedTable(str(folder / name), "slide_id", tuple(statements)))
    public = {statement.id for table in tables for statement in table.statements}
    return [*(_as_source(table, public) for table in own), *tables]


def _as_source(table: KeyedTable, public: Collection[str]) -> KeyedTable:
    """A user's table is a source of its own, except where it is about public slides."""
    source = {"source": Path(table.name).stem}
    statements = (
        statement
        if bare(statement.id) in public or read_barcode(statement.id).source
        else dataclasses.replace(statement, facts={**source, **statement.facts})
        for statement in table.statements
    )
    return dataclasses.replace(table, statements=tuple(statements))


def paper_split(slides: Sequence[SlideRecord], scheme: Scheme, seed: int) -> list[SlideRecord]:
    """Give the labelled slides that have no split one by the paper's design, drawn by patient.

    A fifth of TCGA, half of CPTAC and all of DHMC are for testing, and other sources for training.
    """
    undecided = [slide for slide in slides if slide.labels and not slide.split]
    sides = {slide.slide_id: "test" if slide.source == "DHMC" else "train" for slide in undecided}
    for source, share in _TEST_SHARES.items():
        part = [slide for slide in undecided if slide.source == source]
        if len({slide.patient for slide in part}) > 1:
            sides |= {
                slide.slide_id: slide.split for slide in split(part, scheme, share, seed=seed)
            }
    return [
        dataclasses.replace(slide, split=sides.get(slide.slide_id, slide.split)) for slide in slides
    ]


def _barcode_or_id(slide: str) -> str:
    return read_barcode(slide).slide or slide


def _published_splits(folder: Path) -> dict[str, str]:
    return {
        _barcode_or_id(row.cells["slide_id"]): side
        for side, name in _PUBLISHED.items()
        for row in read_with_ids(folder / name, {}).rows
    }


def _published_sheet(path: Path, *columns: str) -> Table:
    table = read_table(path, columns[0])
    if missing := [name for name in columns if name not in table.columns]:
        raise InputError(path, f"has no {missing[0]} column", "give the sheet as it was published")
    for row in table.rows:
        table.check_fit(row)
    return table


def _labelled(path: Path, key: str, column: str, scheme: Scheme) -> Iterator[tuple[str, str]]:
    """Each slide's id, and the label that `column` names."""
    table = _published_sheet(path, key, column)
    for row in table.rows:
        if (name := row.cells[column].lower()) not in scheme.labels:
            cause = f"{shown(name)} in column {column} is not a valid label"
            raise table.error(row, cause, "give the sheet as it was published")
        yield bare(row.cells[key]), name


def _tcga(path: Path, scheme: Scheme) -> Iterator[KeyedRow]:
    for slide, subtype in _labelled(path, "slide_file_name", "cancer_type", scheme):
        if not slide.startswith(_EXCLUDED):
            yield KeyedRow(slide, labels={subtype: Label.PRESENT})


def _dhmc(path: Path, scheme: Scheme) -> Iterator[KeyedRow]:
    for slide, pattern in _labelled(path, "file_name", "class", scheme):
        yield KeyedRow(slide, {"patient_id": slide}, {pattern: Label.PREDOMINANT})


def _cptac(path: Path, scheme: Scheme) -> Iterator[KeyedRow]:
    """A tumour slide takes its case's diagnosis, so its patterns were never seen on the slide."""

    @functools.cache
    def diagnosed(text: str) -> Mapping[str, Label]:
        from histonote.reports.reading import read_report  # slow to load, for every `cohort`

        return read_report(text, (), scheme, paper_rules=True).labels

    listing = path.with_name(_CPTAC_FILES)
    lines = decode(read_bytes(listing), listing).splitlines()
    scanned = {bare(line.split()[-1]) for line in lines if line.strip()}
    columns = ("slide_id", "case_id", "specimen_type", "tumor_histological_type")
    left_out = Counter[str]()
    for row in _published_sheet(
        path, *columns, "normal_free_of_tumor", "tumor_segment_acceptable"
    ).rows:
        slide, patient, kind, text = (row.cells[name] for name in columns)
        normal = kind == "normal_tissue"
        labels = {"benign": Label.PRESENT} if normal else diagnosed(text)
        sound = row.cells["normal_free_of_tumor" if normal else "tumor_segment_acceptable"]
        if sound.lower() != "yes":
            left_out["not free of tumour" if normal else "with an unacceptable segment"] += 1
        elif slide not in scanned:
            left_out["without a file"] += 1
        elif Label.PRESENT not in labels.values():
            left_out["of another or an undecided type"] += 1
        else:
            yield KeyedRow(slide, {"patient_id": patient}, labels)
    reasons = ", ".join(f"{count} {why}" for why, count in left_out.items())
    log.info("CPTAC slides left out, as in the paper: %s.", reasons or "none")
