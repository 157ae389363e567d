"""Whatever the scheme, the labels learned and the members' scores, predictions obey the scheme."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from histonote.io.bags import Origin
from histonote.models.hierarchy import Hierarchy
from histonote.models.model import LabelModel
from histonote.models.network import Members
from histonote.models.settings import EnsembleRecipe, Settings
from histonote.scheme import Label, Scheme

RECIPE = EnsembleRecipe(hidden=1)


def any_scheme(rng):
    """A forest of up to nine labels, in any order, with rivals that need not be siblings."""
    lines = {}
    for name in "abcdefghi"[: rng.integers(1, 10)]:
        lines[name] = [name, *lines.get(rng.choice([*lines, "", ""]), ())]
    pairs = rng.choice(list(lines), (4, 2)).tolist()
    return Scheme(
        name="any",
        labels={n: {"parent": [*lines[n], None][1]} for n in rng.permutation(list(lines)).tolist()},
        exclusive=[(a, b) for a, b in pairs if a not in lines[b] and b not in lines[a]],
    )


def any_model(rng):
    scheme = any_scheme(rng)
    labels = tuple(name for name in scheme.labels if name == "a" or rng.random() < 0.8)
    outputs = len(labels) + len(Hierarchy(scheme, labels).contenders)
    chosen = Settings(
        scheme=scheme,
        labels=labels,
        thresholds={name: rng.choice([0, 0.2, 0.5, 0.8, 1]) for name in labels},
        ranks_only=tuple(name for name in labels if rng.random() < 0.5),
        calibration=[{"slope": 1, "intercept": 0}] * outputs,
        origin=Origin(width=1),
        recipe=RECIPE,
    )
    members = Members(RECIPE, 1, outputs)
    members.mixing[:outputs].fill_diagonal_(1)
    return LabelModel(chosen, members), outputs


@settings(max_examples=200)
@given(st.integers(0, 2**32))
def test_calls_never_contradict_the_scheme_and_no_child_outdoes_its_parent(seed):
    rng = np.random.default_rng(seed)
    model, outputs = any_model(rng)
    scheme = model.settings.scheme

    for scores in rng.choice([-800, -2, 0, 0.5, 2, 800], (5, 2, 3 * outputs)):  # with ties
        prediction = model.prediction_from("s", scores, (0, 0), out_of_fold=False)

        calls = {name: Label(call) for name, call in prediction.calls.items()}
        assert scheme.contradictions(calls) == []
        assert all(calls[child] for child in prediction.predominant.values())
        for name, probability in prediction.probabilities.items():
            above = [up for up, label in scheme.implied({name: Label.PRESENT}).items() if label]
            assert all(0 <= probability <= prediction.probabilities.get(up, 1) for up in above)
