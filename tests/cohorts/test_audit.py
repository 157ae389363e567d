import json

import numpy as np
import pandas
import pytest
from inputs import save_rows

from histonote.cohorts.audit import audit
from histonote.io.bags import Bag, write_bag

PATTERNS = ["acinar", "lepidic", "micropapillary", "papillary", "solid"]


@pytest.fixture
def rows():
    """A table with nothing to find."""
    return [
        {
            "slide_id": f"s{n}",
            "patient_id": f"p{n}",
            "site": "AB"[n // 4 % 2],
            "split": "test" if n < 40 else "train",
            "luad": int(n % 4 < 3),
            "lusc": int(n % 4 == 3),
            "solid": [2, 0, "", 0][n % 4],
        }
        for n in range(120)
    ]


@pytest.fixture
def found(rows, tmp_path):
    def found(*arguments, **options):
        result = audit(save_rows(tmp_path / "c.csv", rows), *arguments, **options)
        return {finding.kind: list(finding.items) for finding in result.findings}

    return found


def test_a_sound_table(found):
    assert found() == {}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"patient_id": "P0"}, {"patients_in_several_splits": ["p0"]}),
        ({"patient_id": "p0", "split": ""}, {}),
        ({"patient_id": "p50", "split": "Training"}, {}),
        ({"patient_id": ""}, {"slides_without_patient": ["s119"]}),
        ({"luad": 1}, {"contradictions": ["s119"]}),
        ({"luad": "", "solid": 1}, {"contradictions": ["s119"]}),
        ({"luad": "?"}, {"faulty_rows": ["row 121"]}),
        ({"slide_id": "s118"}, {"faulty_rows": ["row 121"], "repeated_slides": ["s118"]}),
    ],
)
def test_one_changed_row(rows, found, change, expected):
    rows[-1] |= change

    assert found() == expected


@pytest.mark.parametrize(
    ("first", "expected"),
    [(0, {"no_negatives_within_parent": ["solid"]}), (40, {"too_few_negatives": ["solid"]})],
)
def test_negatives_outside_the_parent_do_not_count(rows, found, first, expected):
    for row in rows[first + 1 :: 4]:
        row["solid"] = ""

    assert found(labels=["solid"]) == expected
    assert found(labels=["comb-2"]) == {}


def test_positives_are_counted_by_patient(rows, found):
    for row in rows[40::4]:
        row["patient_id"] = "one"

    assert found() == {"too_few_positives": ["solid"]}


@pytest.mark.parametrize("column", ["site", "source"])
def test_a_label_that_follows_the_place(rows, found, column):
    for row in rows:
        row[column] = "AB"[row["lusc"]]

    assert found(labels=["comb-2"]) == {f"predicted_by_{column}": ["luad", "lusc"]}


def test_a_site_for_every_patient_scores_exactly_chance(rows, tmp_path):
    for row in rows:
        row["site"] = row["patient_id"]

    result = audit(save_rows(tmp_path / "c.csv", rows))

    assert result.baselines["site_only"].auc["luad"].value == 0.5


def test_bags(rows, found, tmp_path):
    del rows[7:]
    folder = tmp_path / "bags"
    for name, (value, width) in {
        "s0": (0, 2),
        "s1": (0, 2),
        "s2": (2, 3),
        "s6": (6, 2),
        "old/s6": (7, 2),
        "x": (0, 2),
    }.items():
        write_bag(folder / f"{name}.h5", Bag(np.full((4, width), value, np.float32)), {})
    (folder / "s3.h5").write_text("damaged")

    lists = audit(save_rows(tmp_path / "c.csv", rows), folder).as_json()

    assert [
        lists[f"{kind}_bags"] for kind in ("missing", "unreadable", "mismatched", "duplicate")
    ] == [["s4", "s5"], ["s3"], ["s2"], ["s6", "s0", "s1"]]


def test_trivial_predictors(tmp_path):
    (tmp_path / "c.csv").write_text(
        "slide_id,luad,acinar,solid\na,1,2,\nb,1,,2\nc,1,,\nd,0,0,0\ne,0,0,0\n"
    )

    parent, constant = audit(tmp_path / "c.csv").baselines.values()

    assert (parent.subset_accuracy.value, parent.auc["solid"].value) == (1, 1)
    assert parent.within_parent_auc["solid"].value == 0.5
    # Saying every label's commonest value, luad without patterns, would suit slide c alone.
    assert (constant.subset_accuracy.value, constant.auc["solid"].value) == (3 / 5, 0.5)


@pytest.mark.parametrize(("body", "status"), [("a,,\n", 0), ("a,x,\n,1,\nb,1\n", 1), ("", 2)])
@pytest.mark.parametrize("form", ["text", "json"])
def test_a_table_without_a_usable_label(tmp_path, run, body, status, form):
    (tmp_path / "c.csv").write_text(f"slide_id,luad,solid\n{body}")

    result = run("audit", tmp_path / "c.csv", "--format", form)

    assert (result.exit_code, "Fewer than 10" in result.stdout) == (status, status < 2)


def test_another_scheme(tmp_path, run):
    (tmp_path / "s.toml").write_text(
        'name = "s"\n[labels]\ntumour = {}\nhigh = { parent = "tumour" }\n'
    )
    (tmp_path / "c.csv").write_text("slide_id,tumour,high\na,1,1\nb,0,0\n")

    result = run("audit", tmp_path / "c.csv", "--scheme", tmp_path / "s.toml", "--format", "json")

    report = json.loads(result.stdout)
    assert (report["no_negatives_within_parent"], report["patients_in_several_splits"]) == (
        ["high"],
        [],
    )


def test_the_tcga_table(real_data):
    report = audit(real_data / "tcga_lung" / "cohort.csv").as_json()

    assert len(report["patients_in_several_splits"]) == 13
    assert report["no_negatives_within_parent"] == PATTERNS


def test_the_first_papers_test_set(real_data):
    baselines = audit(real_data / "paper_cohort" / "published_test.csv").baselines

    assert baselines["parent_only"].subset_accuracy.count == 1249
    assert baselines["constant"].subset_accuracy.count == 550


def test_an_outcome_by_patient_in_a_frame_is_audited_as_in_its_file(tmp_path):
    rows = [{"MRN": n, "site": "AB"[n < 20], "EGFR": "MUT" if n < 18 else "WT"} for n in range(40)]
    frame = pandas.DataFrame(rows)
    frame.to_csv(tmp_path / "t.csv", index=False)

    result = audit(frame, target="EGFR")

    assert result.labels == {"EGFR": {"present": 18, "predominant": 0, "absent": 22, "unknown": 0}}
    assert [each.kind for each in result.findings] == ["predicted_by_site"]
    assert result.as_json() == audit(tmp_path / "t.csv", target="EGFR").as_json()


def test_a_table_without_labels_is_audited_for_its_patients():
    table = pandas.DataFrame({"slide": ["a", "b"], "mrn": ["7", "07"], "set": ["train", "test"]})

    assert audit(table).as_json()["patients_in_several_splits"] == ["07"]
