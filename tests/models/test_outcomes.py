"""Columns and survival, end to end, on made-up bags in which some tiles show a hidden quantity."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from scipy.stats import spearmanr

import histonote
from histonote.errors import Failures
from histonote.evaluation.provenance import read_provenance
from histonote.io.bags import Bag, Extraction, write_bag
from histonote.predictions import read_predictions, read_repeats

PATIENTS, WIDTH = 60, 12
MADE = Extraction(encoder="made-up", mpp=0.5, tile_px=224, precision="exact")
OPTIONS = {
    "binary": {"target": "EGFR"},
    "classes": {"target": "Grade"},
    "number": {"target": "Age"},
    "survival": {"survival": "days,died"},
}


def features(rng, hidden):
    tiles = rng.normal(size=(12, WIDTH))
    tiles[:6, :4] += 2 * hidden
    return tiles.astype(np.float32)


def write_hospital(folder, offset=0.0, seed=0, prefix="P"):
    """Every third patient has two slides. The last 15 are for testing."""
    rng = np.random.default_rng(seed)
    hidden = rng.permutation(np.linspace(-1.5, 1.5, PATIENTS))
    names = [f"{prefix}{n:03}" for n in range(PATIENTS)]
    for n, name in enumerate(names):
        for block in "AB"[: 1 + (n % 3 == 0)]:
            write_bag(
                folder / f"bags/{name}_{block}.h5",
                Bag(features(rng, hidden[n] + offset), None, MADE),
                {},
            )
    table = pd.DataFrame(
        {
            "MRN": names,
            "EGFR": np.where(hidden > 0, "MUT", "WT"),
            "Grade": np.array(["G1", "G2", "G3"])[np.digitize(hidden, [-0.5, 0.5])],
            "Age": (60 + 10 * hidden).round(1),
            "days": (500 * np.exp(-hidden)).round(),
            "died": (rng.random(PATIENTS) < 0.7).astype(int),
            "split": ["train"] * (PATIENTS - 15) + ["test"] * 15,
        }
    )
    table.to_csv(folder / "clinical.csv", index=False)
    return table


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("hospital")
    write_hospital(root)
    for kind, options in OPTIONS.items():
        more = {"repeats": 2} if kind == "binary" else {"repeats": 1, "epochs": 20}
        histonote.train(root / "clinical.csv", root / "bags", root / kind, **options, **more)
        histonote.predict(root / kind, root / "bags", root / f"{kind}_out", heatmaps=True)
    return root


def scored(root, kind):
    truth = pd.read_csv(root / "clinical.csv").query("split == 'test'").set_index("MRN")
    return pd.read_csv(root / f"{kind}_out/patients.csv", index_col=0).loc[truth.index], truth


def test_each_kind_is_learned_and_reported_in_its_own_terms(root):
    rows, truth = scored(root, "binary")
    assert (rows.EGFR_call == (truth.EGFR == "MUT")).mean() > 0.85
    rows, truth = scored(root, "classes")
    assert (rows.Grade_call == truth.Grade).mean() > 0.65
    assert rows[["Grade_G1", "Grade_G2", "Grade_G3"]].sum(axis=1).tolist() == pytest.approx(
        [1] * 15
    )
    rows, truth = scored(root, "number")
    assert max((rows[name] - truth.Age).abs().mean() for name in ("Age", "linear_Age")) < 3
    rows, truth = scored(root, "survival")
    assert spearmanr(rows.risk, truth.days).statistic < -0.85
    assert truth.days[rows.risk_group == "high"].median() < truth.days.median()


@pytest.mark.parametrize(
    ("kind", "link"),
    [("binary", expit), ("classes", softmax), ("number", np.array), ("survival", np.array)],
)
def test_tiles_add_up_to_the_slide_and_slides_to_the_patient(root, kind, link):
    out = root / f"{kind}_out"
    sums = [pd.read_csv(out / f"tiles/P003_{block}.csv", index_col=0).sum() for block in "AB"]
    slide = pd.read_csv(out / "predictions.csv", index_col=0).loc["P003_A", sums[0].index]
    patient = pd.read_csv(out / "patients.csv", index_col=0).loc["P003"]

    assert link(sums[0].to_numpy()) == pytest.approx(slide.to_numpy(), abs=1e-4)
    assert link(np.mean(sums, axis=0)) == pytest.approx(patient[sums[0].index].to_numpy(), abs=1e-4)
    assert patient.slides == 2


@pytest.mark.parametrize("kind", OPTIONS)
def test_the_table_gives_back_what_the_model_says(root, kind):
    model = histonote.load_model(root / kind)
    rows = read_predictions(root / f"{kind}_out/predictions.csv", model.settings.target, Failures())

    for row in rows[:8]:
        again = model.predict(root / f"bags/{row.slide_id}.h5")
        assert (row.scores, row.linear) == (
            pytest.approx(again.scores),
            pytest.approx(again.linear),
        )
        assert (row.calls, row.patient_id) == (again.calls, row.slide_id[:4])


def test_repeats_have_their_own_folds_and_keep_patients_whole(root):
    model, table = histonote.load_model(root / "binary"), root / "binary/out_of_fold.csv"
    target = model.settings.target

    repeats = read_repeats(table, target, Failures())

    folds = [{(row.patient_id, row.fold) for row in repeat} for repeat in repeats]
    assert list(map(len, folds)) == [45, 45]
    assert folds[0] != folds[1]
    for row, *own in list(zip(read_predictions(table, target, Failures()), *repeats, strict=True))[
        :5
    ]:
        again = model.explain(root / f"bags/{row.slide_id}.h5", folds=[each.fold for each in own])
        assert again.prediction.scores == pytest.approx(row.scores, abs=1e-6)


def test_the_card_counts_the_cohort(root):
    card = histonote.load_model(root / "binary").card

    assert (card.patients, card.slides, card.left_out) == (45, 60, {"held out": 20})
    assert sum(card.counts.values()) == 45
    assert card.performance["AUC"] > 0.9


def test_a_frame_gives_the_model_that_its_file_does(root, tmp_path):
    frame = pd.read_csv(root / "clinical.csv").sample(frac=1, random_state=0)

    histonote.train(frame, root / "bags", tmp_path, target="Age", repeats=1, epochs=20)

    assert (tmp_path / "model.json").read_bytes() == (root / "number/model.json").read_bytes()


def test_a_row_that_stands_for_several_tiles_counts_as_those_tiles(root):
    model, rows = histonote.load_model(root / "survival"), features(np.random.default_rng(0), 1)
    weights = np.arange(1, 13)

    weighted = model.explain(Bag(rows, weights=weights.astype(np.float32)))
    repeated = model.explain(Bag(rows.repeat(weights, axis=0)))

    assert weighted.prediction.scores == pytest.approx(repeated.prediction.scores, abs=1e-5)
    summed = np.add.reduceat(repeated.tiles, weights.cumsum() - weights)
    assert weighted.tiles == pytest.approx(summed, abs=1e-5)


def test_training_and_heatmaps_use_the_weights(tmp_path):
    """All bags have the same two rows, so only their weights tell the patients apart."""
    rows, shares = np.eye(2, dtype=np.float32), range(2, 19)
    for share in shares:
        owners = np.repeat([0, 1], [share, 20 - share]).astype(np.int32)
        corners = np.column_stack([np.arange(20) * 224, np.zeros(20, int)])
        weights = np.bincount(owners).astype(np.float32)
        bag = Bag(rows, None, MADE, weights=weights, all_coords=corners, all_rows=owners)
        write_bag(tmp_path / f"bags/s{share}.h5", bag, {})
    table = pd.DataFrame({"slide_id": [f"s{n}" for n in shares], "share": shares})

    histonote.train(table, tmp_path / "bags", tmp_path / "m", target="share", repeats=1, epochs=5)

    [answer] = histonote.predict(
        tmp_path / "m", tmp_path / "bags/s5.h5", tmp_path, heatmaps=True
    ).predictions
    tiles = pd.read_csv(tmp_path / "tiles/s5.csv")
    assert answer.values["share"] == pytest.approx(5, abs=1)
    assert (len(tiles), tiles.share.sum()) == (20, pytest.approx(answer.values["share"], abs=1e-4))


def test_predictions_name_only_their_own_slides_yet_evaluate_finds_a_trained_patient(
    root, tmp_path
):
    table = histonote.predict(
        root / "binary", [root / "bags/P003_A.h5", root / "bags/P059_A.h5"], tmp_path
    ).table

    known = json.loads((tmp_path / "predictions.json").read_text())
    assert (known["trained_slides"], known["trained_patients"]) == (["P003_A"], ["P003"])
    assert "P004" not in "".join(path.read_text() for path in tmp_path.iterdir())
    assert len(read_provenance(table, None).trained_patients) == 45


def test_the_verdict_on_a_cohort(root, tmp_path):
    rng = np.random.default_rng(0)
    for n in range(12):
        tiles = features(rng, 0)
        tiles[:, 8] += 2.5
        write_bag(tmp_path / f"other/x{n}.h5", Bag(tiles, None, MADE), {})

    shifted = histonote.predict(root / "binary", tmp_path / "other", tmp_path / "a")
    few = histonote.predict(root / "binary", tmp_path / "other/x0.h5", tmp_path / "b")

    familiar = json.loads((root / "binary_out/predictions.json").read_text())["transfer"]
    assert (familiar["verdict"], familiar["slides"]) == ("familiar", 20)
    assert (shifted.transfer.verdict, shifted.transfer.flagged) == ("shifted", 12)
    assert few.transfer.verdict == "too few slides"


def test_a_table_names_new_slides_patients(root, tmp_path):
    for name in ("new1", "new2"):
        shutil.copy(root / "bags/P001_A.h5", tmp_path / f"{name}.h5")
    table = pd.DataFrame({"slide": ["new1", "new2"], "patient": ["Q", "q"]})

    named = histonote.predict(root / "number", tmp_path, tmp_path / "a", patients=table)
    unnamed = histonote.predict(root / "number", tmp_path, tmp_path / "b")

    assert named.to_frame(by_patient=True).slides.tolist() == [2]
    assert unnamed.to_frame(by_patient=True).patient_id.tolist() == ["new1", "new2"]


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """A hospital whose slides all score too high."""
    folder = tmp_path_factory.mktemp("elsewhere")
    write_hospital(folder, offset=1, seed=1, prefix="E")
    return folder


@pytest.mark.parametrize(
    ("kind", "error"),
    [
        ("binary", lambda rows, truth: (rows.EGFR_call != (truth.EGFR == "MUT")).mean()),
        ("classes", lambda rows, truth: (rows.Grade_call != truth.Grade).mean()),
        ("number", lambda rows, truth: (rows.Age - truth.Age).abs().mean()),
        ("survival", lambda rows, truth: abs((rows.risk_group == "high").mean() - 0.5)),
    ],
)
def test_calibrating_on_local_labels_removes_a_hospitals_shift(
    root, elsewhere, tmp_path, kind, error
):
    truth, bags = pd.read_csv(elsewhere / "clinical.csv"), elsewhere / "bags"

    result = histonote.calibrate(root / kind, truth, bags, tmp_path / "local")

    before, after = (
        histonote.predict(model, bags, tmp_path / "out", patients=truth).to_frame(by_patient=True)
        for model in (root / kind, result.folder)
    )
    assert error(after, truth) < error(before, truth) / 2
    seen = json.loads((tmp_path / "out/predictions.json").read_text())["trained_patients"]
    assert (result.patients, seen) == (45, truth.MRN[:45].tolist())


def test_calibrating_the_schemes_labels(root, elsewhere, tmp_path):
    def labelled(folder):
        table = pd.read_csv(folder / "clinical.csv")
        return table[["MRN", "split"]].assign(luad=table.EGFR == "MUT", lusc=table.EGFR == "WT")

    histonote.train(labelled(root), root / "bags", tmp_path, epochs=10)
    bags = sorted((elsewhere / "bags").glob("*_A.h5"))

    def wrong():
        calls = [each.calls["luad"] for each in map(histonote.load_model(tmp_path).predict, bags)]
        return (labelled(elsewhere).luad != calls).mean()

    before = wrong()
    histonote.calibrate(tmp_path, labelled(elsewhere), elsewhere / "bags", tmp_path)

    assert wrong() < 0.12 < 0.25 < before
    assert (tmp_path / "out_of_fold.csv").exists()


@pytest.mark.parametrize("whole_cohort", [False, True])
def test_other_stains_are_left_out_unless_the_cohort_consists_of_them(tmp_path, whole_cohort):
    rng, names = np.random.default_rng(0), [f"s{n:02}" for n in range(12)]
    for name in names:
        stain = "other" if whole_cohort or name in ("s00", "s02") else "he"
        write_bag(
            tmp_path / f"{name}.h5", Bag(features(rng, 0), None, MADE), {"slide_stain": stain}
        )
    table = pd.DataFrame(
        {"slide_id": names, "x": [0, 1] * 6, "stain": ["", "TTF-1", "H&E", *[""] * 9]}
    )

    result = histonote.train(table, tmp_path, tmp_path / "m", target="x", repeats=1, epochs=1)

    [answer] = histonote.predict(result.folder, tmp_path / "s00.h5", tmp_path / "out").predictions
    assert list(result.trained_slides) == (names if whole_cohort else names[2:])
    assert ("other_stain" in answer.flags) != whole_cohort


def test_no_claim_about_patients_where_nothing_names_them(root, tmp_path):
    table = pd.DataFrame({"slide_id": [f"P{n:03}_A" for n in range(8)], "x": [0, 1] * 4})

    result = histonote.train(table, root / "bags", tmp_path, target="x", repeats=1, epochs=1)

    assert (result.card.patients_named, result.ranks_only) == (False, ("x",))
