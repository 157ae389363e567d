"""Tables that the first release wrote from made-up reports. Never write them again."""

import dataclasses
from pathlib import Path

import pytest

from histonote import InputError, build_cohort
from histonote.cohort import read_cohort
from histonote.errors import Failures
from histonote.notes.vocabulary import read_curation
from histonote.predictions import Prediction, read_predictions, read_ranks_only
from histonote.reports.evidence import parse_evidence_line
from histonote.scheme import load_scheme

FOLDER = Path(__file__).parent / "format_1"
LABELS = FOLDER / "labels" / "labels.csv"
EVIDENCE = FOLDER / "labels" / "labels.evidence.jsonl"
COHORT = FOLDER / "cohort" / "cohort.csv"
PREDICTIONS = FOLDER / "predictions" / "predictions.csv"
CURATION = FOLDER / "curation" / "titles.csv"
SOLID = {"luad": 1, "lusc": 0, "benign": 0, "solid": 2}


def test_labels(tmp_path):
    rows = build_cohort(LABELS, tmp_path / "cohort.csv", mapping=COHORT).rows

    assert [(row.report_id, row.labels["lusc"]) for row in rows] == [("007", 0), ("=R2", 1)]
    assert rows[0].labels == SOLID


def test_evidence():
    reports = [parse_evidence_line(line, EVIDENCE) for line in EVIDENCE.read_bytes().splitlines()]

    assert [report.id for report in reports] == ["007", "=R2", "NA"]
    assert reports[0].reading.labels == SOLID
    first = dataclasses.astuple(reports[0].reading.evidence[0])
    assert first == ("luad", 1, 11, 25, "diagnosis", "", "stated", True)


def test_cohort():
    first, second = read_cohort(COHORT, load_scheme(), Failures()).slides

    assert (first.slide_id, first.patient_id, first.labels) == ("007_a", "P1", SOLID)
    assert (first.site, first.source, first.split) == ("Köln", "ours", "train")
    assert (second.slide_id, second.report_id, second.split) == ("12E3", "=R2", "test")


def test_predictions():
    [read] = read_predictions(PREDICTIONS, ["luad", "solid"], Failures())

    scores, calls = {"luad": 0.5, "solid": 0.375}, {"luad": True, "solid": True}
    rest = {"solid": 0.75}, {"luad": "solid"}, ("members_disagree",), True
    assert read == Prediction("007", scores, calls, *rest)
    assert read_ranks_only(PREDICTIONS) == ("acinar", "solid")


def test_curation():
    verdicts = {("WOUND CARE", True, 2, "plan"), ("SEEN WITH", False, None, None)}

    assert set(read_curation(CURATION)) == verdicts


@pytest.mark.parametrize(
    ("table", "read"),
    [
        (LABELS, lambda path: build_cohort(path, path.with_name("out.csv"))),
        (COHORT, lambda path: read_cohort(path, load_scheme(), Failures())),
        (PREDICTIONS, lambda path: read_predictions(path, ["luad"], Failures())),
        (CURATION, read_curation),
    ],
)
def test_a_newer_table_asks_for_an_upgrade(tmp_path, table, read):
    header, row, *_ = table.read_text("utf-8").splitlines()
    (tmp_path / "t.csv").write_text(f"{header},format_version\n{row},2\n", "utf-8")

    with pytest.raises(InputError, match=r"format version 2.*upgrade histonote"):
        read(tmp_path / "t.csv")


def test_newer_evidence_asks_for_an_upgrade():
    with pytest.raises(InputError, match=r"format version 2.*upgrade histonote"):
        parse_evidence_line('{"format_version": 2}', EVIDENCE)
