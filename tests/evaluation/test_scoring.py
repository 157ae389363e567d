import json
import re
import subprocess
import sys

import pandas
import pytest
from inputs import errors

import histonote

COHORT = """slide_id,split,luad,benign,solid
a,test,1,0,2
b,test,1,0,
c,test,0,0,0
d,test,0,0,0
e,test,,,
f,test,1,0,
g,train,0,0,0
"""
PREDICTIONS = """slide_id,luad,benign,solid,luad_call,benign_call,solid_call
a,0.9,0.1,0.5,1,0,1
b,0.4,0.1,0.0,1,0,1
c,0.6,0.1,0.5,1,0,0
d,0.1,0.1,0.2,0,0,0
e,0.5,0.1,0.5,1,0,1
g,0.99,0.1,0.5,1,0,1
z,0.5,0.1,0.5,1,0,1
"""


@pytest.fixture
def files(tmp_path):
    (tmp_path / "predictions.csv").write_text(PREDICTIONS)
    (tmp_path / "cohort.csv").write_text(COHORT)
    return tmp_path / "predictions.csv", tmp_path / "cohort.csv"


def test_a_worked_example(files, run):
    result = run("evaluate", *files, "--format", "json")

    report = json.loads(result.stdout)
    assert result.exit_code == 0
    assert "only measure luad against the rest" in report.pop("caveats")[0]
    expected = {
        "split": "test",
        "subset_accuracy": 3 / 4,  # only c is wrong; b's solid is unknown
        "correct": 3,
        "slides": 4,
        "labels": {
            "luad": {"auc": 3 / 4, "positives": 2, "negatives": 2, "unknown": 0},  # b is below c
            "benign": {"auc": None, "positives": 0, "negatives": 4, "unknown": 0},
            "solid": {"auc": 1.5 / 2, "positives": 1, "negatives": 2, "unknown": 1},  # a ties c
        },
        "without_prediction": ["f"],
        "without_labels": ["e"],
        "not_in_cohort": ["z"],
    }
    assert {key: report[key] for key in expected} == expected


def test_the_text_gives_the_same_figures(files, run):
    lines = [line.split() for line in run("evaluate", *files).stdout.splitlines()]

    assert ["luad", "0.750", "given", "0.500", "2", "of", "4"] in lines
    assert ["benign", "undefined", "given", "undefined", "0", "of", "4"] in lines


def test_all_rows_on_request(files):
    assert histonote.evaluate(*files, split="all").figures.auc["luad"].value == 3 / 6


def test_a_row_of_totals_in_the_predictions_is_reported_once(files, caplog):
    files[0].write_text(PREDICTIONS + "Total,4,1,3,5,0,5\n")

    histonote.evaluate(*files)

    assert caplog.text.count("holds totals") == 1


def test_a_negative_within_the_parent_lifts_the_caveat(files):
    files[1].write_text(COHORT.replace("b,test,1,0,", "b,test,1,0,0"))

    assert histonote.evaluate(*files).caveats == ()


def test_a_bad_probability_costs_its_row(files, run):
    files[0].write_text(PREDICTIONS.replace("c,0.6", "c,nan"))

    result = run("evaluate", *files)

    assert result.exit_code == 1
    assert "row 4" in errors(result)[0]
    assert "3 slides" in result.stdout


def test_nothing_to_score(files, run):
    assert run("evaluate", *files, "--split", "other").exit_code == 2


def test_the_worst_mistake(files):
    [mistake] = histonote.evaluate(*files).mistakes

    assert (mistake.slide_id, mistake.label, mistake.score) == ("c", "luad", 0.6)
    assert (mistake.labelled, mistake.called) == ((), ("luad",))


def test_a_label_that_only_ranks_makes_no_call(files):
    files[1].write_text(COHORT.replace("b,test,1,0,", "b,test,1,0,0"))
    predictions = pandas.read_csv(files[0]).assign(solid_call=1)

    calling = histonote.evaluate(predictions, files[1])
    ranking = histonote.evaluate(predictions.assign(ranks_only="solid"), files[1])

    assert [each.slide_id for each in calling.mistakes] == ["c", "d", "b"]
    assert [(each.slide_id, each.called) for each in ranking.mistakes] == [("c", ("luad",))]
    solid = ranking.outcomes[-1]
    assert (set(solid.by_patient.figures["model"]), solid.confusion) == ({"auc", "auprc"}, {})


def test_dataframes_give_the_same_as_files(files):
    result = histonote.evaluate(*map(pandas.read_csv, files))

    assert result.as_json() == histonote.evaluate(*files).as_json()
    assert len(repr(result)) < 200


@pytest.fixture
def patterns(files):
    """The conditionals rank perfectly, and the plain probabilities the wrong way round."""
    files[1].write_text(
        "slide_id,patient_id,site,split,luad,acinar,solid\n"
        "<b>a,p,<i>Ely,test,1,2,0\nb,q,<i>ELY,test,1,,2\nc,r,York,test,1,,2\n"
        "d,s,York,test,0,0,0\ne,P,York,train,1,2,\n"
    )
    files[0].write_text(
        "slide_id,luad,solid,solid_given_luad,out_of_fold\n"
        "<b>a,0.4,0.12,0.3,0\nb,0.1,0.09,0.9,0\nc,0.2,0.1,0.5,1\nd,0.1,0.1,1,0\n"
    )
    return files


@pytest.mark.parametrize("labels", [None, ["solid"]])
def test_figures_within_the_parent_use_the_conditionals(patterns, labels):
    result = histonote.evaluate(*patterns, labels=labels)

    within, present = (
        result.figures.within_parent_auc["solid"],
        result.figures.presence_auc["solid"],
    )
    assert (within.value, within.count, within.total, present.value) == (1, 2, 3, 1)
    assert result.baselines["parent_only"].within_parent_macro_auc["luad"].value == 0.5


def test_results_by_site(patterns):
    sites = histonote.evaluate(*patterns, labels=["luad"]).sites

    found = [(each.name, each.slides, each.figures.subset_accuracy.value) for each in sites]
    assert found == [("<i>Ely", 2, 0), ("York", 2, 0.5)]
    assert [each.baselines["constant"].subset_accuracy.value for each in sites] == [1, 0.5]


@pytest.mark.parametrize(
    ("record", "trained_on"),
    [
        ({"trained_patients": ["Q", "r"], "trained_slides": []}, ("q",)),  # r is out of fold
        ({"trained_patients": [], "trained_slides": ["e"]}, ("p",)),
        ({"trained_patients": [], "trained_slides": []}, ()),
    ],
)
@pytest.mark.parametrize("name", ["predictions.json", "training.json"])
def test_patients_that_were_trained_on_are_not_scored(patterns, tmp_path, name, record, trained_on):
    (tmp_path / name).write_text(json.dumps({"format_version": 1} | record))
    (tmp_path / "model.json").write_text('{"format_version": 1}')

    result = histonote.evaluate(*patterns, model=tmp_path if name == "training.json" else None)

    assert (result.trained_on, result.slides) == (trained_on, 4 - len(trained_on))
    assert result.warnings == ()


def test_without_a_record_the_cohort_raises_the_suspicion(patterns):
    result = histonote.evaluate(*patterns)

    assert [each for each in result.verdict.cautions if "1 (p)" in each] == list(result.warnings)
    assert len(result.warnings) == 1


def test_a_damaged_record_is_not_ignored_in_silence(patterns, tmp_path, run):
    (tmp_path / "predictions.json").write_text('{"trained_patients": [')

    assert "predictions.json" in run("evaluate", *patterns).stderr


def test_a_newer_record_is_refused(patterns, tmp_path, run):
    (tmp_path / "predictions.json").write_text('{"format_version": 99}')

    assert "upgrade" in errors(run("evaluate", *patterns))[0]


def test_the_page_stands_alone_and_keeps_text_as_text(patterns, tmp_path, run):
    run("evaluate", *patterns, "--from-reports", "-o", tmp_path / "page.html")

    page = (tmp_path / "page.html").read_text()
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert "&lt;b&gt;a" in page
    assert "<i>Ely" not in page
    assert "agreement with labels from reports" in page
    assert "Subset accuracy" not in page


def test_a_page_on_which_nothing_is_defined(files, run):
    files[1].write_text("slide_id,luad,solid\na,1,1\n")

    assert histonote.evaluate(*files).verdict.level == "too few"
    assert run("evaluate", *files, "--format", "html").exit_code == 0


def test_neither_command_loads_torch(files):
    code = f"""import sys
from histonote.cli import main
for command in (["audit", {str(files[1])!r}], ["evaluate", *{list(map(str, files))!r}]):
    try:
        main(command)
    except SystemExit as exit:
        assert exit.code == 0
assert "torch" not in sys.modules"""

    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0
