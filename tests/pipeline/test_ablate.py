import shutil
from pathlib import Path

import pytest
from inputs import errors, load_rows, save_rows, write_cohort

import histonote
from histonote.evaluation.ablation import Comparison
from histonote.pipeline import ablate


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_cohort(tmp_path, patients=20)


@pytest.fixture
def trainings(monkeypatch):
    """The preset and seed of each training, with one network in place of the paper's eight."""
    calls, train = [], ablate.fit

    def counted(*arguments, **options):
        recipe = arguments[3].recipe
        calls.append(("paper-abmil" if recipe.kind == "paper" else "default", recipe.seed))
        return train(*arguments, **options)

    monkeypatch.setattr(ablate, "fit", counted)
    monkeypatch.setattr(ablate, "write_ablation", lambda result: None)  # drawing is slow
    monkeypatch.setattr(ablate, "_models", lambda _: ["abmil+identity+linear", "default"])
    return calls


@pytest.mark.usefixtures("rows")
def test_the_table_has_the_papers_rows_and_the_figures_of_single_commands(run):
    result = run("ablate", "cohort.csv", "--features", "bags", "--epochs", 1)

    table = {row["model"]: row for row in load_rows(Path("ablation/ablation.csv"))}
    assert (result.exit_code, len([row for row in table.values() if row["seed"]])) == (0, 9)
    histonote.train("cohort.csv", "bags", "model", preset="paper-dsmil", epochs=1)
    figures = histonote.evaluate(
        histonote.predict("model", "bags", "out").table, "cohort.csv"
    ).figures
    row = table["dsmil+transformer+depthwise"]
    assert float(row["luad_auc"]) == pytest.approx(figures.auc["luad"].value)
    assert float(row["subset_accuracy"]) == figures.subset_accuracy.value
    assert float(table["constant"]["subset_accuracy"]) == 0.5
    assert "dsmil + transformer + depthwise" in Path("ablation/ablation.html").read_text()


def test_only_missing_or_outdated_trainings_are_done(rows, trainings):
    def trained_by(**options):
        trainings.clear()
        histonote.ablate("cohort.csv", "bags", epochs=1, **options)
        return trainings

    assert trained_by() == [("paper-abmil", 0), ("default", 0)]
    assert trained_by(seeds=2) == [("paper-abmil", 1), ("default", 1)]
    shutil.rmtree("ablation/predictions/default/comb-2/seed-0")
    assert trained_by(seeds=2) == [("default", 0)]
    save_rows(Path("cohort.csv"), rows[1:])
    assert len(trained_by()) == 2


@pytest.mark.usefixtures("trainings")
def test_a_cohort_without_test_rows_gets_a_fifth_drawn(rows):
    save_rows(Path("cohort.csv"), [row | {"split": ""} for row in rows])

    result = histonote.ablate("cohort.csv", "bags", labels=["luad"], seeds=2, epochs=1)

    assert {trial.figures.subset_accuracy.total for trial in result.trials} == {4}
    header, first, *_ = Comparison(result.trials).accuracies()
    assert (header, "±" in first[1]) == (["", "luad"], True)


@pytest.mark.usefixtures("rows")
def test_a_wrong_folder_shows_before_any_training(run, trainings):
    result = run("ablate", "cohort.csv", "--features", "nowhere")

    assert (result.exit_code, trainings) == (2, [])
    assert "nowhere: no such file or folder" in errors(result)[0]
