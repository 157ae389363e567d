"""The study of each kind of target, on made-up scores."""

import json
import stat
from pathlib import Path

import numpy as np
import pandas
import pytest
from lifelines import CoxPHFitter
from lifelines.statistics import logrank_test
from lifelines.utils import concordance_index
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mean_absolute_error, roc_auc_score

import histonote
from histonote.cohort import Cohort, SlideRecord
from histonote.errors import Failures
from histonote.evaluation import baselines, bootstrap
from histonote.evaluation.evaluate import score_predictions
from histonote.evaluation.provenance import Card, Provenance
from histonote.evaluation.samples import Sample
from histonote.predictions import Prediction, by_patient, read_predictions
from histonote.scheme import Label
from histonote.targets import Binary, Survival


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 100)


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


def study(patients=120, seed=0):
    """A table by patient in which `hidden`, which the slides show, drives every outcome."""
    random = np.random.default_rng(seed)
    hidden, age = random.normal(size=(2, patients))
    return pandas.DataFrame(
        {
            "slide_id": [f"s{number:03}" for number in range(patients)],
            "patient_id": [f"p{number:03}" for number in range(patients)],
            "split": "test",
            "site": random.choice(["Ely", "York", "Bath"], patients),
            "hidden": hidden,
            "age": (60 + 10 * age).round(),
            "egfr": np.where(hidden + random.normal(size=patients) > 0.5, "MUT", "WT"),
            "grade": np.array(["G1", "G2", "G3"])[np.digitize(hidden + age / 2, [-0.5, 0.5])],
            "size": (30 + 8 * hidden + 4 * age).round(1),
            "days": np.ceil(random.exponential(500 * np.exp(-hidden - age))),
            "died": (random.random(patients) < 0.7).astype(int),
        }
    )


def scores(cohort, **columns):
    return pandas.DataFrame({"slide_id": cohort.slide_id, **columns})


def test_figures_are_by_patient_and_agree_with_patients_csv():
    cohort = study().loc[[*range(120), *range(40), *range(10)]].reset_index(drop=True)
    cohort["slide_id"] += cohort.index.astype(str)
    values = sigmoid(cohort.hidden + np.random.default_rng(1).normal(size=170))
    predicted = scores(cohort, egfr=values, patient_id=cohort.patient_id)
    target = Binary(columns=("egfr",), classes=("WT", "MUT"))

    [outcome] = histonote.evaluate(predicted, cohort, target="egfr").outcomes

    pooled = by_patient(read_predictions(predicted, target, Failures()), target)
    truth = study().egfr == "MUT"
    assert outcome.main.value == pytest.approx(
        roc_auc_score(truth, [each.scores["egfr"] for each in pooled])
    )
    assert outcome.confusion["MUT"]["MUT"] == truth[[each.calls["egfr"] for each in pooled]].sum()
    by_slide = outcome.main_in(outcome.by_slide).value
    assert by_slide == pytest.approx(roc_auc_score(cohort.egfr == "MUT", values))


def test_a_patient_with_a_tumour_and_a_benign_slide_counts_on_both_sides():
    cohort = study(20).loc[[*range(20)] * 2].assign(slide_id=range(40), luad=[1] * 20 + [0] * 20)

    result = histonote.evaluate(scores(cohort, luad=cohort.luad * 0.8), cohort)

    assert (result.patients, result.outcomes[0].main.value, result.verdict.signal) == (20, 1, True)


def test_survival_by_site_fold_and_repeat(tmp_path):
    cohort = study()
    predicted = scores(cohort, risk=cohort.hidden, fold=cohort.index % 2, out_of_fold=1)
    predicted.to_csv(tmp_path / "out_of_fold.csv")
    repeats = [predicted.assign(repeat=0), predicted.assign(repeat=1, risk=cohort.age)]
    pandas.concat(repeats).to_csv(tmp_path / "out_of_fold.repeats.csv")

    [outcome] = histonote.evaluate(tmp_path, cohort, survival="days,died").outcomes

    def expected(rows, risk="hidden"):
        return pytest.approx(concordance_index(rows.days, -rows[risk], rows.died))

    found = {
        (grouping, table.name): outcome.main_in(table).value
        for grouping, tables in outcome.groups.items()
        for table in tables
    }
    assert outcome.main.value == expected(cohort)
    assert found["site", "Ely"] == expected(cohort[cohort.site == "Ely"])
    assert found["fold", "1"] == expected(cohort[1::2])
    assert found["repeat", "1"] == expected(cohort, "age")
    high, low = (cohort[(cohort.hidden > cohort.hidden.median()) == side] for side in (True, False))
    test = logrank_test(high.days, low.days, high.died, low.died)
    assert outcome.p_values["log_rank"] == pytest.approx(test.p_value, rel=1e-6, abs=0)


def test_a_number_and_the_linear_model_beside_it():
    cohort = study()
    predicted = scores(cohort, size=30 + 8 * cohort.hidden, linear_size=cohort.age / 2)

    rows = histonote.evaluate(predicted, cohort, target="size").to_frame()

    errors = rows[(rows.by == "patient") & (rows.metric == "mae")].set_index("predictor").value
    assert errors["model"] == pytest.approx(mean_absolute_error(cohort["size"], predicted["size"]))
    assert errors["linear"] == pytest.approx(mean_absolute_error(cohort["size"], cohort.age / 2))


@pytest.mark.parametrize("kind", ["logistic", "Cox"])
def test_the_clinical_regressions_are_the_libraries(kind):
    cohort = study().assign(days=lambda rows: rows.days + rows.index / 1000)  # without ties
    design, scored = cohort[["hidden", "age"]].to_numpy() / (1, 10), np.arange(120) < 1
    if kind == "Cox":
        truth, classes, events = cohort[["days"]].to_numpy(), (), cohort.died.to_numpy() == 1
        table = cohort[["days", "died"]].assign(x=design[:, 0], y=design[:, 1])[1:]
        fit = CoxPHFitter(penalizer=1 / 119).fit(table, "days", "died")
        expected = fit.predict_log_partial_hazard(pandas.DataFrame(design[:1], columns=["x", "y"]))
    else:
        truth, classes, events = (cohort[["egfr"]] == "MUT").to_numpy(float), ("egfr",), None
        fit = LogisticRegression(tol=1e-8).fit(design[1:], truth[1:, 0])
        expected = fit.decision_function(design[:1])

    sample = Sample(truth, classes, events, np.arange(120), {})
    found = baselines.cross_validate(Survival(columns=("t", "e")), sample, design, scored)

    assert found[:, 0] == pytest.approx(np.asarray(expected), abs=0.005)


@pytest.mark.parametrize(("seen", "adds"), [("hidden", True), ("age", False)])
def test_slides_that_only_show_the_age_add_nothing_to_it(seen, adds):
    cohort = study(200)
    risk = cohort[seen] / cohort[seen].std() + np.random.default_rng(1).normal(0, 0.3, 200)

    result = histonote.evaluate(
        scores(cohort, risk=risk), cohort, survival="days,died", clinical="Age"
    )

    [outcome] = result.outcomes
    assert result.verdict.signal
    assert (outcome.p_values["beyond_clinical"] < 0.025) == adds
    assert (outcome.differences["combined"].value > 0.03) == adds


@pytest.mark.parametrize("clinical", ["weight", "egfr", "split"])
def test_a_clinical_column_that_cannot_serve_is_refused(clinical):
    cohort = study(20)

    with pytest.raises(histonote.InputError, match=clinical):
        histonote.evaluate(scores(cohort, egfr=0.5), cohort, target="egfr", clinical=clinical)


def test_two_models_are_compared_on_the_patients_that_both_predict():
    cohort = study()
    good, poor = (scores(cohort, egfr=sigmoid(each)) for each in (cohort.hidden, cohort.age / 60))

    result = histonote.evaluate(good, cohort, target="egfr", against=poor[20:])
    same = histonote.evaluate(good, cohort, target="egfr", against=good)

    aucs = [roc_auc_score(cohort.egfr[20:] == "MUT", each.egfr[20:]) for each in (good, poor)]
    assert result.outcomes[0].differences["against"].value == pytest.approx(aucs[0] - aucs[1])
    assert result.outcomes[0].p_values["versus_against"] < 0.01
    assert same.outcomes[0].p_values["versus_against"] == 1


def test_cross_validation_on_shuffled_labels_seldom_finds_a_signal():
    """The model is a nearest mean on a few features, where chance results spread the most."""
    levels = []
    for seed in range(20):
        random, cohort = np.random.default_rng(seed), study(100).drop(columns="site")
        features, folds = random.normal(size=(100, 3)), np.arange(100) % 5
        labels = {name: random.permutation(100) % 2 for name in ("a", "b", "c")}
        others = (folds[:, None] != folds) * (features @ features.T)
        predicted = {name: sigmoid(others @ (each - 0.5) / 50) for name, each in labels.items()}
        result = histonote.evaluate(
            scores(cohort, **predicted, out_of_fold=1), cohort.assign(**labels), labels="a,b,c"
        )
        levels.append(result.verdict.level)

    assert levels.count("guessing") >= 18


@pytest.mark.parametrize(("tissue", "level"), [(0, "site"), (2, "signal")])
def test_a_model_that_only_knows_the_site_is_found_out(tissue, level):
    random, cohort = np.random.default_rng(1), study(200)
    cohort["luad"] = (random.random(200) < np.where(cohort.site == "Ely", 0.9, 0.15)).astype(int)
    logits = 3 * (cohort.site == "Ely") + tissue * cohort.luad + random.normal(size=200)

    result = histonote.evaluate(scores(cohort, luad=sigmoid(logits)), cohort)

    [outcome] = result.outcomes
    assert min(outcome.main.value, outcome.main_in(outcome.by_patient, "site").value) > 0.75
    assert result.verdict.level == level


@pytest.mark.parametrize(("group_by", "level"), [(None, "site"), ("site", "signal")])
def test_sites_of_one_class_each_show_a_signal_only_if_they_were_held_out(group_by, level):
    slides = [
        SlideRecord(f"s{n}", f"p{n}", labels={"luad": Label(n % 2)}, cells={"site": f"h{n % 30}"})
        for n in range(90)
    ]
    answers = [
        Prediction(f"s{n}", {"luad": n % 2 / 2 + n / 900}, {"luad": n % 2 == 1}, out_of_fold=True)
        for n in range(90)
    ]
    card = Card.model_construct(sites=("h0",), group_by=group_by, repeats=1, method="")
    known = Provenance().model_copy(update={"card": card})

    result = score_predictions(answers, Cohort(Path("c.csv"), ("luad",), tuple(slides)), known)

    assert result.verdict.level == level


def test_the_flow_accounts_for_every_patient_of_a_table_by_patient(tmp_path):
    cohort = study(30).drop(columns="slide_id")
    cohort.loc[:3, "split"], cohort.loc[4:5, "egfr"] = "train", ""
    ids = [f"p{number:03}_{part}" for number in range(27) for part in "AB"]
    pandas.DataFrame({"slide_id": ids, "egfr": 0.5}).to_csv(tmp_path / "predictions.csv")
    record = {"format_version": 1, "trained_patients": ["p006"]}
    (tmp_path / "predictions.json").write_text(json.dumps(record))

    flow = histonote.evaluate(tmp_path, cohort, target="egfr").flow

    expected = [(30, 54), (3, 0), (4, 8), (2, 4), (1, 2), (20, 40)]
    assert [(step.patients, step.slides) for step in flow] == expected


def test_a_patient_whom_the_folds_divided_is_not_scored():
    cohort = study(20)
    cohort.loc[1, "patient_id"], cohort.loc[7, "patient_id"] = "p000", "p002"
    predicted = scores(cohort, egfr=0.5, out_of_fold=1, fold=cohort.index % 5)

    result = histonote.evaluate(predicted, cohort.assign(egfr=1), labels="egfr")

    assert (result.trained_on, result.slides) == (("p000",), 18)


def test_nothing_is_claimed_of_patients_whom_nothing_names(run, tmp_path, without_plots):
    cohort = study(40).drop(columns="patient_id")
    predicted = scores(cohort, egfr=sigmoid(cohort.hidden), out_of_fold=1)

    result = histonote.evaluate(predicted, cohort, tmp_path / "page.html", target="egfr")

    page = (tmp_path / "page.html").read_text()
    assert (result.patients_named, len(result.verdict.cautions)) == (False, 1)
    assert [words for words in ("40 patients", "by patient", "never saw") if words in page] == []


def test_flags_and_the_transfer_verdict_go_with_the_calls(tmp_path, without_plots):
    cohort = study(40)
    flags = np.where(cohort.index < 30, "unfamiliar_features", "")
    scores(cohort, egfr=sigmoid(cohort.hidden), flags=flags).to_csv(tmp_path / "predictions.csv")
    transfer = {"verdict": "shifted", "slides": 40, "flagged": 30, "message": "Quite unlike."}
    record = {"format_version": 2, "transfer": transfer}
    (tmp_path / "predictions.json").write_text(json.dumps(record))

    result = histonote.evaluate(tmp_path, cohort, tmp_path / "page.html", target="egfr")

    assert result.verdict.cautions == ("Quite unlike.",)
    assert [each.patients for each in result.outcomes[0].groups["flag"]] == [30, 10]
    rows = [row for row in (tmp_path / "page.html").read_text().split("<tr>") if 'title="s0' in row]
    assert ["unfamiliar" in row for row in rows] == [m.slide_id < "s030" for m in result.mistakes]


def test_the_files_for_a_manuscript(tmp_path):
    cohort, folder = study().drop(columns="site"), tmp_path / "out" / "manuscript"
    cohort.to_csv(tmp_path / "cohort.csv")
    (tmp_path / "cohort.csv").chmod(0o600)
    files = tmp_path / "cohort.csv", tmp_path / "out"

    histonote.evaluate(scores(cohort, size=cohort.hidden), *files, target="size")
    (folder / "mine.txt").touch(0o600)
    result = histonote.evaluate(scores(cohort, risk=cohort.hidden), *files, survival="days,died")

    assert {path.name for path in folder.iterdir()} == {
        *("survival_kaplan_meier.svg", "survival_kaplan_meier.pdf", "survival_by_patient.csv"),
        *("flow.svg", "flow.pdf", "flow.csv", "methods.txt", "contents.txt", "mine.txt"),
    }
    assert (folder / "flow.pdf").read_bytes().startswith(b"%PDF")
    assert str(result.outcomes[0].main) in (folder / "survival_by_patient.csv").read_text()
    methods = (folder / "methods.txt").read_text()
    assert [word in methods for word in ("120 patients", "log-rank", "AUC", "site")] == [1, 1, 0, 0]
    modes = {stat.S_IMODE(path.stat().st_mode) for path in files[1].rglob("*.*")}
    assert modes == {0o600}


def test_each_plot_of_classes_draws_the_figures():
    cohort = study()
    logits = np.exp(np.outer(cohort.hidden, [-1, 0, 1]))
    shares = (logits / logits.sum(axis=1, keepdims=True)).T
    predicted = scores(cohort, **{f"grade_G{n + 1}": each for n, each in enumerate(shares)})

    result = histonote.evaluate(predicted, cohort, target="grade")

    figures = result.outcomes[0].by_patient.figures["model"]
    false, true = result.plot().axes[2].lines[1].get_data()
    assert np.trapezoid(true, false) == pytest.approx(figures["auc:G3"].value)
    recall, precision = result.plot("grade_precision_recall").axes[2].lines[1].get_data()
    assert np.diff(recall) @ precision[1:] == pytest.approx(figures["auprc:G3"].value)
    cells = [text.get_text().split()[0] for text in result.plot("grade_confusion").axes[0].texts]
    assert sum(map(int, cells[::4])) == figures["accuracy"].count
    assert result.plot("grade_by_site").axes[0].lines[-2].get_xdata() == [figures["auc"].value]


@pytest.mark.parametrize("name", ["t.csv", "t.json", "t.html"])
def test_a_file_is_written_as_one_and_replaces_only_its_like(name, tmp_path, without_plots):
    cohort, path = study(20), tmp_path / name

    for _ in range(2):
        histonote.evaluate(scores(cohort, egfr=0.5), cohort, path, target="egfr")

    assert [each.is_file() for each in tmp_path.iterdir()] == [True]
    path.write_text("slide_id,egfr\n")
    with pytest.raises(histonote.InputError) as caught:
        histonote.evaluate(scores(cohort, egfr=0.5), cohort, path, target="egfr")
    assert (caught.value.source, path.read_text()) == (str(path), "slide_id,egfr\n")


@pytest.mark.parametrize(("split", "slides"), [(None, 120), ("test", 120), ("External", 40)])
def test_one_of_several_test_sets_is_chosen_by_its_own_word(split, slides):
    cohort = study().assign(split=["internal test"] * 80 + ["external"] * 40)
    predicted = scores(cohort, egfr=sigmoid(cohort.hidden))

    assert histonote.evaluate(predicted, cohort, target="egfr", split=split).slides == slides


def test_a_table_by_patient_finds_slides_by_the_patients_in_the_predictions():
    cohort = study().rename(columns={"site": "Hospital"})
    predicted = scores(cohort, egfr=sigmoid(cohort.hidden), patient_id=cohort.patient_id)
    by_patient_only = cohort.drop(columns="slide_id")

    result = histonote.evaluate(predicted, by_patient_only, target="egfr", clinical="Hospital")

    expected = roc_auc_score(cohort.egfr == "MUT", cohort.hidden)
    assert result.outcomes[0].main.value == pytest.approx(expected)
