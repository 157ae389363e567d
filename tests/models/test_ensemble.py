"""The default model, end to end, on made-up bags in which each label has tiles of its own."""

import logging

import numpy as np
import pytest
from inputs import load_rows, save_rows
from scipy.special import logit

import histonote
from histonote.errors import Failures
from histonote.evaluation.metrics import Ranking
from histonote.io.bags import Bag, write_bag
from histonote.models import sampling
from histonote.models.folder import read_record
from histonote.models.model import load_model
from histonote.predictions import read_predictions

KINDS = ("benign", "lusc", "acinar", "papillary", "solid", "other")
PATTERNS = KINDS[2:5]
CENTRES = dict(zip(KINDS, 2 * np.random.default_rng(1).normal(size=(6, 24)), strict=True))


def bag(rng, **counts):
    tiles = np.array([CENTRES[kind] for kind, count in counts.items() for _ in range(count)])
    return Bag((tiles + rng.normal(size=tiles.shape)).astype(np.float32))


def write(folder, slides):
    """`slides` are pairs of tile counts and label cells. Each is a patient, at one of 6 sites."""
    rng, rows = np.random.default_rng(0), []
    columns = dict.fromkeys((name for _, cells in slides for name in cells), "")
    for n, (counts, cells) in enumerate(slides):
        write_bag(folder / f"bags/s{n:03}.h5", bag(rng, **counts), {})
        ids = {"slide_id": f"s{n:03}", "patient_id": f"P{n}", "site": f"site {n // 2 % 6}"}
        rows.append(ids | columns | cells)
    save_rows(folder / "cohort.csv", rows)


def train(folder, slides=None, **options):
    if slides:
        write(folder, slides)
    result = histonote.train(folder / "cohort.csv", folder / "bags", folder / "model", **options)
    return load_model(result.folder)


def ask(model, **counts):
    return model.explain(bag(np.random.default_rng(7), **counts))


def called(prediction):
    return {name for name, call in prediction.calls.items() if call}


LUNG = [
    ({"benign": 16}, {"luad": 0, "lusc": 0, "benign": 1}),
    ({"benign": 8, "lusc": 8}, {"luad": 0, "lusc": 1, "benign": 0}),
    ({"benign": 8, "other": 8}, {"luad": 0, "lusc": 0, "benign": 0}),
    *(({"benign": 8, name: 8}, {"luad": 1, name: 2}) for name in PATTERNS),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lung")
    train(folder, LUNG * 10)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return load_model(folder / "model")


@pytest.mark.parametrize("name", PATTERNS)
def test_it_learns_patterns_that_are_never_marked_absent(model, name):
    prediction = ask(model, benign=8, **{name: 8}).prediction

    assert called(prediction) == {"luad", name}
    assert prediction.predominant == {"luad": name}
    assert prediction.flags == ()
    assert model.settings.ranks_only == PATTERNS


def test_a_slide_may_be_none_of_the_subtypes(model):
    prediction = ask(model, benign=8, other=8).prediction

    assert (called(prediction), prediction.predominant) == (set(), {})


def test_answers_obey_the_scheme_on_any_bag(model):
    rng = np.random.default_rng(0)
    for counts in rng.integers(0, 4, (60, len(KINDS))) ** 2 + np.eye(6, dtype=int)[0]:
        answer = model.predict(bag(rng, **dict(zip(KINDS, counts, strict=True))))

        assert len(called(answer) & {"luad", "lusc", "benign"}) <= 1
        assert answer.calls["luad"] == bool(called(answer) & set(PATTERNS))
        for name in PATTERNS:
            joint = answer.probabilities["luad"] * answer.conditionals[name]
            assert answer.probabilities[name] == joint


@pytest.mark.parametrize("fold", [None, [3]])
@pytest.mark.parametrize("tiles", [1, 5000])
def test_tiles_and_bias_add_up_to_the_logit(model, fold, tiles):
    answer = model.explain(bag(np.random.default_rng(0), lusc=tiles, solid=tiles // 2), "s", fold)

    reported = answer.prediction.probabilities | answer.prediction.conditionals
    total = answer.tiles.sum(axis=0, dtype=float) + list(answer.bias.values())
    assert answer.kind == "contribution"
    assert total == pytest.approx(logit(list(reported.values())), abs=1e-4)


def test_tiles_show_where_each_label_is(model):
    answer = ask(model, benign=20, lusc=20, solid=20, acinar=20)

    kinds = np.repeat(["benign", "lusc", "solid", "acinar"], 20)
    for name, where in {"lusc": ["lusc"], "luad": PATTERNS, "solid": ["solid"]}.items():
        scores = answer.tiles[:, model.settings.labels.index(name)]
        assert Ranking(np.isin(kinds, where).astype(int), scores).auc > 0.95


def test_neither_order_nor_repetition_of_tiles_matters(model):
    one = bag(np.random.default_rng(0), benign=9, acinar=4)
    many = Bag(np.tile(one.features[::-1], (400, 1)))

    first, second = (model.predict(each).probabilities for each in (one, many))

    assert second == pytest.approx(first, abs=1e-4)


@pytest.mark.parametrize("change", [lambda x: x[:, ::-1].copy(), lambda x: x + 3, lambda x: 5 * x])
def test_strange_features_are_flagged(model, change):
    strange = Bag(change(bag(np.random.default_rng(0), benign=8, lusc=8).features))

    assert "unfamiliar_features" in model.predict(strange).flags


def test_members_far_apart_across_a_threshold_are_flagged(model):
    slopes, intercepts = np.array([(c.slope, c.intercept) for c in model.settings.calibration]).T

    def flags(*lusc):
        logits = np.full((len(lusc), len(slopes)), -5.0)
        logits[:, 1] = logit(model.settings.thresholds["lusc"]) + np.array(lusc)
        streams = (logits - intercepts) / slopes @ np.linalg.pinv(model.network.mixing.numpy())
        return model.prediction_from("s", streams, (24, 0), False).flags

    assert (flags(-2, 2), flags(-0.1, 0.1), flags(1, 9)) == (("members_disagree",), (), ())


def test_the_out_of_fold_table_is_what_each_fold_predicts(folder, model):
    record, labels = read_record(folder / "model"), model.settings.labels
    saved = read_predictions(folder / "model/out_of_fold.csv", labels, Failures())

    assert tuple(each.slide_id for each in saved) == record.trained_slides
    assert (record.fold("unseen", "p7"), record.fold("unseen", "p99")) == (
        record.fold("s007"),
        None,
    )
    for row in saved:
        features = model.read(folder / f"bags/{row.slide_id}.h5")
        again = model.explain(features, row.slide_id, [row.fold]).prediction
        assert again.probabilities == pytest.approx(row.probabilities, abs=1e-6)
        assert again.out_of_fold
        assert again.linear == pytest.approx(row.linear, abs=1e-6)
        assert (again.calls, again.predominant, again.flags) == (
            row.calls,
            row.predominant,
            row.flags,
        )
        assert row.fold == record.fold(row.slide_id)


def test_no_member_sees_its_own_fold(tmp_path):
    """Each bag is noise that is easily learned by heart, so a leak would give an AUC near 1."""
    rng = np.random.default_rng(0)
    write(tmp_path, [({"benign": 1}, {"lusc": n % 2}) for n in range(40)])
    for path in (tmp_path / "bags").iterdir():
        write_bag(path, Bag(rng.normal(size=(1, 200)).astype(np.float32)), {})

    model = train(tmp_path, epochs=30)

    held_out = [float(row["lusc"]) for row in load_rows(tmp_path / "model/out_of_fold.csv")]
    paths = sorted((tmp_path / "bags").iterdir())
    seen = [model.predict(p).probabilities["lusc"] for p in paths]
    truth = np.arange(40) % 2
    assert Ranking(truth, np.array(held_out)).auc < 0.7 < 0.95 < Ranking(truth, np.array(seen)).auc


def test_true_negatives_calibrate_and_predominance_is_learned_apart(tmp_path):
    def slide(acinar, solid):
        marks = [2 if n == max(acinar, solid) else int(n > 0) for n in (acinar, solid)]
        cells = {"luad": 1, "acinar": marks[0], "solid": marks[1]}
        return {"benign": 2, "acinar": acinar, "solid": solid}, cells

    model = train(tmp_path, [slide(*n) for n in [(14, 0), (0, 14), (10, 4), (4, 10)] * 10])

    pure, mixed = (ask(model, benign=2, acinar=14 - n, solid=n).prediction for n in (0, 10))
    assert model.settings.ranks_only == ("luad",)
    assert pure.conditionals["solid"] < 0.4 < 0.6 < mixed.conditionals["acinar"]
    assert (called(pure), pure.predominant) == ({"luad", "acinar"}, {"luad": "acinar"})
    assert (called(mixed), mixed.predominant) == ({"luad", "acinar", "solid"}, {"luad": "solid"})


def test_patterns_alone_need_no_parent_column(tmp_path):
    model = train(tmp_path, LUNG * 6, labels=["comb-5"], epochs=30)

    prediction = ask(model, benign=8, solid=8).prediction

    assert model.settings.labels == model.settings.ranks_only == PATTERNS
    assert (prediction.conditionals, prediction.predominant) == ({}, {"luad": "solid"})


def test_a_deeper_scheme_with_a_level_left_out(tmp_path):
    scheme = tmp_path / "scheme.toml"
    scheme.write_text(
        'name = "x"\n[labels]\ntop = {}\nmid = { parent = "top" }\nlow = { parent = "mid" }\n'
    )
    slides = [
        ({"benign": 16}, {"top": 0}),
        ({"lusc": 16}, {"top": 1, "mid": 0}),
        ({"lusc": 8, "solid": 8}, {"mid": 1, "low": 0}),
        ({"lusc": 8, "solid": 4, "other": 4}, {"low": 1}),
    ]
    whole = train(tmp_path, slides * 6, scheme=scheme, epochs=60)
    ends = train(tmp_path, scheme=scheme, labels=["top", "low"], epochs=60)

    for model in (whole, ends):
        for depth, (counts, _) in enumerate(slides):
            prediction = ask(model, **counts).prediction
            values = list(prediction.probabilities.values())
            assert values == sorted(values, reverse=True)
            assert called(prediction) == set(["top", "mid", "low"][:depth]) & {*prediction.calls}


@pytest.mark.parametrize("patients", [2, 3])
def test_a_tiny_cohort_trains_and_says_what_that_is_worth(tmp_path, caplog, patients):
    with caplog.at_level(logging.WARNING):
        model = train(tmp_path, (LUNG[:2] * 2)[:patients])

    lusc, benign = (ask(model, **counts).prediction.probabilities for counts, _ in LUNG[1::-1])
    assert lusc["lusc"] > benign["lusc"]
    assert model.settings.ranks_only == ("luad", "lusc", "benign")
    assert "one value of lusc, benign" in caplog.text


def test_a_label_with_one_class_reports_its_rate_and_no_map(tmp_path):
    model = train(tmp_path, LUNG[:2] * 2, epochs=1)

    answer = ask(model, solid=4)

    assert answer.prediction.probabilities["luad"] == pytest.approx(0.5 / 5)
    assert not answer.prediction.calls["luad"]
    assert not answer.tiles[:, 0].any()


def test_folds_by_site_keep_sites_whole(tmp_path):
    train(tmp_path, LUNG * 4, group_by="Site", epochs=1)

    record = read_record(tmp_path / "model")
    pairs = {
        (row["site"], record.fold(row["slide_id"])) for row in load_rows(tmp_path / "cohort.csv")
    }
    assert (len(pairs), len({fold for _, fold in pairs})) == (6, 5)
    with pytest.raises(histonote.InputError, match="no column ward"):
        train(tmp_path, group_by="ward")


def test_a_sample_on_disk_gives_the_model_that_one_in_memory_does(tmp_path, monkeypatch):
    in_memory = train(tmp_path, LUNG * 2, epochs=2).weights()
    monkeypatch.setattr(sampling, "_IN_MEMORY_BYTES", 100)

    assert train(tmp_path, epochs=2).weights() == in_memory
    assert len(list((tmp_path / "model").iterdir())) == 6


def test_the_command_prints_findings_and_what_only_ranks(tmp_path, run):
    write(tmp_path, LUNG * 5)
    table, bags = tmp_path / "cohort.csv", tmp_path / "bags"

    result = run("train", table, "--features", bags, "-o", tmp_path / "m", "--epochs", 1)

    assert "No luad slide is marked negative for acinar, papillary, solid" in result.stderr
    assert "acinar, papillary, solid are not calibrated" in result.stdout


@pytest.mark.parametrize("features", [np.zeros((3, 4)), np.ones((1, 1))])
def test_features_that_never_vary_give_no_model(tmp_path, features):
    write(tmp_path, LUNG[:2] * 5)
    for path in (tmp_path / "bags").iterdir():
        write_bag(path, Bag(features.astype(np.float32)), {})

    with pytest.raises(histonote.InputError):
        train(tmp_path, epochs=2)

    assert not (tmp_path / "model/model.json").exists()


def test_no_predominant_pattern_is_named_that_does_not_beat_the_commonest(tmp_path):
    """The slides look alike whatever their pattern."""
    alike = [({"benign": 8, "acinar": 8}, {"luad": 1, name: 2}) for name in ("acinar", *PATTERNS)]

    model = train(tmp_path, [LUNG[1], *alike] * 8, epochs=10)

    prediction = ask(model, benign=8, acinar=8).prediction
    assert (prediction.calls["luad"], prediction.flags, prediction.predominant) == (True, (), {})


def test_a_flagged_slide_has_no_predominant_pattern(model):
    strange = Bag(bag(np.random.default_rng(0), benign=8, solid=8).features * 2)

    prediction = model.predict(strange)

    assert "unfamiliar_features" in prediction.flags
    assert (prediction.calls["luad"], prediction.predominant) == (True, {})


@pytest.mark.parametrize("preset", ["default", "paper-abmil"])
def test_slides_that_do_not_differ_in_any_label_give_no_model(tmp_path, preset):
    with pytest.raises(histonote.InputError) as caught:
        train(tmp_path, LUNG[:1] * 6, preset=preset)

    assert caught.value.source.endswith("cohort.csv")
    assert not (tmp_path / "model").exists()
