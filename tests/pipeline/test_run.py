import json
import logging
import os
import random
import shutil
from importlib.metadata import version
from pathlib import Path
from unittest.mock import Mock

import pandas
import pytest
import torch
from inputs import PINK, PURPLE, errors, load_rows, paint, save_rows, write_cohort, write_slide

import histonote
from histonote.cohorts.corrections import correct
from histonote.io.storage import locked
from histonote.pipeline import steps
from histonote.pipeline.run_settings import remembered
from histonote.scheme import Label, load_scheme

pytestmark = pytest.mark.usefixtures("without_plots")

DIAGNOSES = ("Squamous cell carcinoma.", "Adenocarcinoma, solid predominant.")
ON_BAGS = ("run", "--features", "bags", "--reports", "reports.jsonl", "-o", "out")
ALL_STEPS = {"label", "cohort", "audit", "train", "predict", "slides", "evaluate", "report"}


def write_reports(diagnoses):
    lines = (json.dumps({"id": k, "text": f"DIAGNOSIS:\nLung: {v}"}) for k, v in diagnoses.items())
    Path("reports.jsonl").write_text("\n".join(lines))


@pytest.fixture
def hospital(tmp_path, monkeypatch):
    """Twenty bags. s18 has no report, s19's says nothing, and s04's names the wrong subtype."""
    monkeypatch.chdir(tmp_path)
    write_cohort(tmp_path, patients=20)
    diagnoses = {f"s{number:02}": DIAGNOSES[number % 2] for number in range(18)}
    diagnoses |= {"s04": DIAGNOSES[1], "s19": "Insufficient for diagnosis.", "lost": DIAGNOSES[0]}
    write_reports(diagnoses)
    return diagnoses


def run_on_bags(**options):
    return histonote.run("out", features="bags", reports="reports.jsonl", **options)


def by_slide(path):
    return {row["slide_id"]: row for row in load_rows(Path(path))}


def changed_at(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("[!.]*.*")}


@pytest.mark.usefixtures("hospital")
def test_every_slide_is_predicted_and_trained_ones_out_of_fold():
    summary = run_on_bags()

    predicted, held_out = by_slide("out/predictions.csv"), by_slide("out/model/out_of_fold.csv")
    assert [name for name, row in predicted.items() if row["out_of_fold"] == "0"] == ["s18", "s19"]
    assert [row["luad_call"] for row in predicted.values()] == ["0", "1"] * 10
    for name, row in held_out.items():
        assert float(predicted[name]["luad"]) == pytest.approx(float(row["luad"]), abs=1e-4)
    assert (summary.without_report, summary.uninformative) == (("s18",), ("s19",))
    assert summary.without_slide == ("lost",)
    assert [(each.slide_id, each.report) for each in summary.disagreements] == [("s04", ("luad",))]
    assert (summary.evaluation.from_reports, summary.evaluation.warnings) == (True, ())
    record = json.loads(Path("out/run.json").read_text())
    assert (record["settings"]["seed"], record["versions"]["torch"]) == (0, version("torch"))


def test_a_second_run_redoes_only_what_has_changed(hospital):
    assert set(run_on_bags().redone) == ALL_STEPS
    before = changed_at("out")

    assert run_on_bags().redone == ()
    assert [path.name for path, _ in changed_at("out").items() - before.items()] == ["run.json"]

    write_reports(hospital | {"s00": "Squamous cell carcinoma, keratinising."})
    assert run_on_bags().redone == ("label",)

    torch.save(torch.ones(3, 6), "bags/new.pt")
    assert {"cohort", "predict"} <= set(redone := run_on_bags().redone)
    assert not {"label", "train"} & set(redone)

    Path("bags/new.pt").unlink()
    assert {"train", "predict"} <= set(run_on_bags(seed=1).redone)
    assert not Path("out/tiles/new.csv").exists()


@pytest.mark.usefixtures("hospital")
def test_results_that_something_else_has_changed_are_kept_and_made_again():
    run_on_bags()
    whole = Path("out/predictions.csv").read_text()

    histonote.predict("out/model", "bags/s00.pt", "out")
    other = Path("out/predictions.csv").read_text()
    Path("out/model/training.json").unlink()

    assert run_on_bags().redone == ("train", "predict")
    assert Path("out/predictions.csv").read_text() == whole
    assert [path.read_text() for path in Path("out/edited").glob("*-pred*.csv")] == [other]


@pytest.mark.usefixtures("hospital")
def test_a_run_that_meets_a_full_disk_leaves_nothing_stale_for_the_next(monkeypatch):
    run_on_bags()
    whole = Path("out/predictions.csv").read_text()
    correct(Path("out"), "s04", {"lusc": Label.PRESENT}, load_scheme(), author="a")

    def replace(source, target, replace=Path.replace):
        if Path(target).name == "predictions.csv":
            raise OSError(28, os.strerror(28))
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        with pytest.raises(histonote.InputError, match="No space"):
            run_on_bags()

    assert Path("out/predictions.csv").read_text() == whole
    assert json.loads(Path("out/run.json").read_text())["finished"] is False
    assert ("predict" in (again := run_on_bags()).redone, again.disagreements) == (True, ())
    assert (json.loads(Path("out/run.json").read_text())["finished"], again.corrected) == (True, 1)


@pytest.mark.usefixtures("hospital")
def test_the_reports_file_tells_who_the_patient_is():
    rows = [
        {"id": f"s{n:02}", "MRN": f"00{n // 4}" if n else "", "text": DIAGNOSES[n % 2]}
        for n in range(17)
    ]
    Path("reports").mkdir()
    save_rows(Path("reports/all.csv"), [*rows, rows[1] | {"text": DIAGNOSES[0]}])
    mapping = save_rows(Path("reports/links.csv"), [{"slide_id": "s18", "report_id": "lost"}])

    summary = histonote.run(
        "out", features="bags", reports="reports", mapping=mapping, columns={"patient_id": "MRN"}
    )

    cohort = by_slide("out/cohort.csv")
    assert [cohort[f"s{n:02}"]["patient_id"] for n in (0, 3, 4, 7)] == ["s00", "000", "001", "001"]
    folds = json.loads(Path("out/model/training.json").read_text())["slide_folds"]
    assert len({folds[f"s{n:02}"] for n in range(4, 8)}) == 1
    assert (summary.ambiguous, summary.without_report) == (("s01",), ("s17", "s18", "s19"))
    assert (summary.failures, summary.without_slide, summary.disagreements) == ((), (), ())


def test_adenocarcinomas_alone_teach_patterns_and_test_slides_may_lack_labels(hospital):
    patterns = ("acinar", "solid")
    write_reports({f"s{n:02}": f"Adenocarcinoma, {patterns[n % 2]} predominant." for n in range(8)})
    mapping = save_rows(Path("split.csv"), [{"slide_id": "s19", "split": "test"}])

    evaluation = run_on_bags(mapping=mapping).evaluation

    assert (evaluation.split, evaluation.out_of_fold) == ("all", 8)
    assert evaluation.figures.within_parent_macro_auc["luad"].value == 1


@pytest.mark.usefixtures("colour_encoder")
def test_bags_that_no_run_made_are_used_but_never_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, colour in {"a": PINK, "b": PURPLE}.items():
        write_slide(Path(f"{name}.tif"), paint([[colour] * 2] * 2))
    write_reports(dict(zip("ab", DIAGNOSES, strict=True)))
    histonote.extract(".", "out/bags", tile_px=112)
    bags = {path: path.read_bytes() for path in Path("out/bags").glob("*.h5")}
    options = {"slides": ["a.tif", "b.tif"], "reports": "reports.jsonl"}

    with pytest.raises(histonote.InputError, match="choose another folder"):
        histonote.run("out", **options)
    assert "extract" not in histonote.run("out", tile_px=112).redone
    assert {path: path.read_bytes() for path in bags} == bags

    shutil.rmtree("out/bags")
    histonote.run("out", tile_px=112)
    assert "extract" not in histonote.run("out").redone
    assert "extract" in histonote.run("out", clear="tile_px").redone
    assert len([*Path("out/earlier-bags").glob("*/*.h5")]) == 2
    histonote.extract("a.tif", "mine/bags", tile_px=112)
    with pytest.raises(histonote.InputError, match="choose another folder"):
        histonote.predict("out/model", "a.tif", "mine")


@pytest.mark.usefixtures("colour_encoder")
def test_a_correction_changes_the_cohort_and_no_slide_is_extracted_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(8):
        write_slide(Path(f"{number}.tif"), paint([[PURPLE if number % 2 else PINK] * 2] * 2))
    Path("cut.tif").write_bytes(Path("0.tif").read_bytes()[:200])
    write_reports({"cut": DIAGNOSES[0]} | {str(n): DIAGNOSES[n % 2 or n == 0] for n in range(8)})
    first = histonote.run("out", slides=".", reports=".")
    bags = changed_at("out/bags")

    correct(Path("out"), "0", {"lusc": Label.PRESENT}, load_scheme(), author="a", blind=True)
    second = histonote.run("out", slides=".", reports=".")

    row = by_slide("out/cohort.csv")["0"]
    assert (row["luad"], row["lusc"], row["solid"]) == ("0", "1", "0")
    assert ("extract" in first.redone, "extract" in second.redone) == (True, False)
    assert {path.name for path, _ in changed_at("out/bags").items() - bags.items()} <= {
        "status.csv"
    }
    assert (second.predicted, second.blind_evaluation.figures.subset_accuracy.count) == (8, 1)
    assert [failure.source for failure in second.failures] == ["cut.tif"]
    histonote.run("out", slides=".", reports=".", check=True)
    assert by_slide("out/slides.csv")["cut"]["status"] == "error"
    assert by_slide("out/slides.csv")["0"]["bag"] == "bags/0.h5"


@pytest.mark.usefixtures("hospital")
def test_a_damaged_bag_costs_only_itself_in_every_run(run):
    Path("bags/s03.pt").write_bytes(b"damaged")

    for result in (run(*ON_BAGS), run(*ON_BAGS)):
        assert result.exit_code == 1
        assert [line.split(": ")[1] for line in errors(result)] == ["bags/s03.pt"]
        assert "histonote review out" in result.stdout
    assert len(by_slide("out/predictions.csv")) == 19
    run("run", "--features", Path("bags").absolute(), *ON_BAGS[3:])
    assert "s03.pt: " in by_slide("out/slides.csv")["s03"]["message"]


@pytest.mark.parametrize(
    ("diagnoses", "options", "message"),
    [
        ({"other": DIAGNOSES[0]}, [], "no row matches a slide"),
        ({"a": DIAGNOSES[0], "b": DIAGNOSES[0]}, [], "do not differ"),
        ({"a": DIAGNOSES[0]}, [], "only one patient"),
        ({"a": DIAGNOSES[0]}, ["--column", "patient_id=MRN"], "mrn"),
        (dict(zip("ab", DIAGNOSES, strict=True)), ["--group-by", "site"], "no column site"),
    ],
)
def test_mistakes_show_before_extraction(tmp_path, monkeypatch, run, diagnoses, options, message):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        write_slide(Path(f"{name}.tif"), paint([[PINK]]))
    write_reports(diagnoses)

    result = run("run", "--slides", ".", "--reports", "reports.jsonl", "-o", "out", *options)

    assert result.exit_code == 2
    assert message in errors(result)[0]
    assert not Path("out/bags").exists()


@pytest.mark.usefixtures("hospital")
def test_check_stops_after_the_join_and_a_table_overrules_the_reports(run):
    save_rows(Path("mine.csv"), [{"slide_id": "s04", "Squamous": 1}])

    result = run(*ON_BAGS, "--check", "--table", "mine.csv", "--column", "lusc=Squamous")

    assert (result.exit_code, Path("out/model").exists()) == (0, False)
    assert ": 1 (s18)" in result.stdout
    assert "Each report counts as one patient" in result.stderr
    assert by_slide("out/cohort.csv")["s04"]["luad"] == "0"
    assert by_slide("out/cohort.uncorrected.csv") == by_slide("out/cohort.csv")


@pytest.mark.usefixtures("hospital")
def test_a_users_own_table_is_never_replaced(run):
    mine = Path("cohort.csv").read_text()
    Path("run.json").write_text('{"of": "another program"}')

    result = run(*ON_BAGS[:-1], ".")

    assert (result.exit_code, Path("cohort.csv").read_text()) == (2, mine)


@pytest.mark.usefixtures("hospital")
def test_two_runs_do_not_share_a_folder():
    Path("out").mkdir()

    with locked(Path("out/run.json")), pytest.raises(histonote.InputError, match="another"):
        run_on_bags()


def test_the_report_keeps_ids_as_text_and_credits_no_report_with_a_tables_label(hospital, caplog):
    write_reports(hospital | {"<script>alert(1)</script>": "A secret diagnosis."})

    with caplog.at_level(logging.INFO):
        run_on_bags(tables=save_rows(Path("mine.csv"), [{"slide_id": "s02", "luad": 1}]))

    page = Path("out/report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>" not in page
    assert "The report says" not in page  # of s02 it does not
    assert "secret" not in page + caplog.text


def test_the_bags_of_two_encoders_stop_the_run_at_its_start(hospital):
    shutil.copytree("bags", "other")
    shutil.move("other", "bags/other")

    with pytest.raises(histonote.InputError, match="only the folder of one encoder"):
        run_on_bags(check=True)


def trained_slides():
    return set(json.loads(Path("out/model/training.json").read_text())["trained_slides"])


@pytest.mark.usefixtures("hospital")
def test_options_are_remembered_from_anywhere_until_they_are_cleared(run, monkeypatch, tmp_path):
    save_rows(Path("split.csv"), [{"slide_id": f"s0{n}", "split": "holdout"} for n in range(4)])
    assert run(*ON_BAGS, "--mapping", "split.csv", "--seed", 3, "--check").exit_code == 0
    assert run(*ON_BAGS, "--mapping", "mistyped.csv").exit_code == 2
    monkeypatch.chdir("bags")

    assert run("run", "-o", "../out").exit_code == 0
    monkeypatch.chdir(tmp_path)
    assert min(trained_slides()) == "s04"
    assert run_on_bags().redone == ()

    Path("split.csv").unlink()
    assert run("run", "-o", "out").exit_code == 2
    assert run("run", "-o", "out", "--clear", "mapping").exit_code == 0
    assert min(trained_slides()) == "s00"
    assert json.loads(Path("out/run.json").read_text())["settings"]["seed"] == 3


@pytest.mark.usefixtures("hospital")
def test_truncated_files_are_made_again():
    run_on_bags()
    files = [*Path("out/model").glob("*.safetensors"), Path("out/tiles/s03.csv")]
    whole = [path.read_bytes() for path in files]
    for path in files:
        path.write_bytes(path.read_bytes()[:40])

    histonote.run("out")

    assert [path.read_bytes() for path in files] == whole


@pytest.mark.usefixtures("hospital")
def test_reports_are_scored_as_written_and_a_correction_without_a_slide_is_listed():
    before = run_on_bags().evaluation.figures.auc["luad"].value
    correct(Path("out"), "s04", {"lusc": Label.PRESENT}, load_scheme(), author="a")
    correct(Path("out"), "gone", {"lusc": Label.PRESENT}, load_scheme(), author="a")

    result = histonote.run("out")

    assert (result.corrected, result.orphaned_corrections) == (1, ("gone",))
    assert max(before, result.evaluation.figures.auc["luad"].value) < 1


@pytest.mark.usefixtures("hospital")
def test_one_bag_under_two_patients_is_found():
    shutil.copy("bags/s00.pt", "bags/s02.pt")

    findings = run_on_bags(check=True).audit.findings

    assert [each.items for each in findings if each.kind == "duplicate_bags"] == [("s00", "s02")]


@pytest.mark.usefixtures("hospital")
def test_nothing_in_a_run_is_more_widely_readable_than_its_reports():
    Path("reports.jsonl").chmod(0o600)

    run_on_bags(mapping=pandas.DataFrame({"slide_id": ["s00"], "site": ["North"]}))

    files = [path for path in Path("out").rglob("[!.]*") if path.is_file()]
    assert [path for path in files if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize("seed", range(4))
def test_no_patient_is_both_trained_on_and_scored(seed, tmp_path, monkeypatch):
    """Whatever the columns' names, the order of the commands and the options left out."""
    monkeypatch.chdir(tmp_path)
    write_cohort(tmp_path, patients=24)
    chance = random.Random(seed)
    patient = chance.choice(["MRN", "patient", "person_id", "Patient ID"])
    word = chance.choice(["holdout", "external", "Test set", "test"])
    rows = [
        {
            "id": f"s{n:02}",
            "text": DIAGNOSES[n % 2],
            patient: str(n // 2).zfill(chance.choice([1, 5])),
        }
        | {"split": word if n in (0, 1, 3, 4, 7, 8) else "train"}
        for n in range(24)
    ]
    save_rows(Path("reports.csv"), chance.sample(rows, len(rows)))

    if seed % 2:
        histonote.run("out", features="bags", reports="reports.csv", check=seed == 1)
        histonote.run("out", seed=seed)
        cohort = load_rows(Path("out/cohort.csv"))
    else:
        histonote.label("reports.csv", "labels.csv")
        histonote.build_cohort(
            "labels.csv", "joined.csv", features="bags", test_share=seed / 10 or None
        )
        histonote.train("joined.csv", "bags", "out/model")
        cohort = load_rows(Path("joined.csv"))

    tested = {int(row["slide_id"][1:]) // 2 for row in cohort if row["split"] == "test"}
    assert tested
    assert tested.isdisjoint(int(name[1:]) // 2 for name in trained_slides())


@pytest.mark.usefixtures("hospital")
@pytest.mark.parametrize("outcome", [{"target": "EGFR"}, {"survival": "Months,Died"}])
def test_a_table_by_patient_needs_no_reports(outcome):
    clinical = pandas.DataFrame({"Study No": [f"s{n:02}" for n in range(19)]}).assign(
        EGFR=["WT", "MUT"] * 9 + [None], Months=[50 - 30 * (n % 2) + n for n in range(19)], Died=1
    )

    result = histonote.run("out", features="bags", tables=clinical, repeats=1, **outcome)

    assert (result.predicted, result.without_report) == (20, ("s19",))
    assert (result.evaluation.from_reports, result.evaluation.verdict.signal) == (False, True)
    assert histonote.run("out").redone == ()


def outcomes(**columns):
    return pandas.DataFrame({"slide_id": [f"s{n:02}" for n in range(20)], **columns})


@pytest.mark.usefixtures("hospital")
def test_a_value_is_judged_by_the_whole_table_whichever_slides_have_a_prediction():
    """Without s00, the 999 stands so far from the other values that it looks like a code."""
    table = outcomes(cells=[800, 999, *range(20, 38)], split=["train", "test"] * 10)
    table.loc[0, "split"] = "unused"
    Path("bags/s00.pt").write_bytes(b"damaged")

    result = histonote.run("out", features="bags", tables=table, target="cells", repeats=1)

    assert (result.predicted, result.evaluation.slides) == (19, 10)


@pytest.mark.usefixtures("hospital")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "kind"}, "which the model did not learn"),
        ({"target": "egfr", "clinical": "egfr"}, "is what the model predicts"),
        ({"target": "egfr", "clinical": "sex"}, "no two different values"),
    ],
)
def test_a_table_that_cannot_be_scored_is_refused_before_training(options, message):
    split = ["train"] * 16 + ["test"] * 4
    table = outcomes(kind=[*"ab" * 9, *"cc"], egfr=[0, 1] * 10, sex="f", split=split)

    with pytest.raises(histonote.InputError, match=message):
        histonote.run("out", features="bags", tables=table, repeats=1, **options)

    assert not Path("out/model").exists()


@pytest.mark.usefixtures("colour_encoder")
def test_a_run_audits_once_and_scores_without_a_class_whose_slides_failed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(20):
        write_slide(Path(f"s{number:02}.tif"), paint([[PURPLE if number % 2 else PINK] * 2] * 2))
    for number in (17, 18, 19):
        Path(f"s{number}.tif").write_text("not a slide")
    monkeypatch.setattr(steps, "audit_cohort", audit := Mock(wraps=steps.audit_cohort))
    table = outcomes(kind=[*"ab" * 8, *"accc"])

    result = histonote.run("out", slides=".", tables=table, target="kind", repeats=1)

    assert (audit.call_count, result.evaluation.slides) == (1, 17)
    assert json.loads(Path("out/audit.json").read_text())["missing_bags"] == ["s17", "s18", "s19"]


def test_relative_paths_of_an_earlier_release_never_lead_to_another_project(tmp_path, monkeypatch):
    for project in ("ours", "theirs"):
        (tmp_path / project).mkdir()
        (tmp_path / project / "reports.csv").touch()
    monkeypatch.chdir(tmp_path / "theirs")

    settings = remembered({"settings": {"reports": ["reports.csv"]}}, Path("../ours/out"))

    assert settings.reports == (tmp_path / "ours" / "reports.csv",)


def test_a_trained_patient_is_not_scored_under_another_spelling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = write_cohort(tmp_path, patients=12)
    histonote.train("cohort.csv", "bags", "model")
    Path("bags/s01.pt").rename("bags/new.pt")
    histonote.predict("model", "bags", "out")
    later = [*rows[6:], rows[1] | {"slide_id": "new", "patient_id": "P-001", "split": "test"}]

    assert (
        histonote.evaluate("out/predictions.csv", save_rows(Path("later.csv"), later)).slides == 6
    )


@pytest.mark.usefixtures("hospital")
def test_a_folder_named_like_a_shipped_scheme_or_detector_is_not_taken_for_it(monkeypatch):
    for name in ("lung", "rules"):
        Path(name).mkdir()
    run_on_bags(scheme="lung", detector="rules", check=True)
    monkeypatch.chdir("bags")

    assert histonote.run("../out", check=True).audit.slides == 20
    settings = json.loads(Path("../out/run.json").read_text())["settings"]
    assert (settings["scheme"], settings["detector"]) == ("lung", "rules")


@pytest.mark.usefixtures("hospital")
def test_a_users_column_is_not_mixed_with_the_reports_field_of_that_name():
    write_reports({f"s{n:02}": "Adenocarcinoma, grade 3." for n in range(20)})
    grades = ["low", "high"] * 9 + [None] * 2

    result = run_on_bags(tables=outcomes(grade=grades), target="grade", repeats=1)

    assert (result.evaluation.slides, result.evaluation.from_reports) == (18, False)
