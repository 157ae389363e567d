import itertools

import pytest
import torch

from histonote.models.paper.network import AGGREGATORS, COMMUNICATORS, HEADS, Network
from histonote.models.paper.training import masked_cross_entropy
from histonote.models.settings import PARTS, make_recipe

COMBINATIONS = list(itertools.product(AGGREGATORS, COMMUNICATORS, HEADS))

# Of the authors' code at 8 labels and width 512, for the linear, depthwise and communicating heads.
PARAMETERS = {
    ("abmil", "identity"): [67_210, 70_801, 99_473],
    ("abmil", "bahdanau"): [329_866, 333_457, 362_129],
    ("abmil", "transformer"): [1_116_298, 1_119_889, 1_148_561],
    ("dsmil", "identity"): [86_793, 90_384, 119_056],
    ("dsmil", "bahdanau"): [349_449, 353_040, 381_712],
    ("dsmil", "transformer"): [1_135_881, 1_139_472, 1_168_144],
}


def build(parts, width=12, labels=3):
    torch.manual_seed(0)
    return Network(make_recipe("default", **dict(zip(PARTS, parts, strict=True))), width, labels)


def test_a_recipe_can_name_every_combination():
    assert list(itertools.product(*PARTS.values())) == COMBINATIONS


@pytest.mark.parametrize("parts", PARAMETERS)
def test_sizes_equal_those_of_the_authors_code(parts):
    networks = [build((*parts, head), 512, 8) for head in ("linear", "depthwise", "communicating")]

    assert [sum(p.numel() for p in each.parameters()) for each in networks] == PARAMETERS[parts]


@pytest.mark.parametrize("parts", COMBINATIONS, ids="-".join)
def test_tile_order_changes_nothing(parts):
    network, tiles, order = build(parts), torch.randn(20, 12), torch.randperm(20)

    plain, shuffled = network(tiles), network(tiles[order])

    torch.testing.assert_close(shuffled.logits, plain.logits)
    torch.testing.assert_close(shuffled.attention, plain.attention[:, order])


def test_an_unknown_label_leaves_its_own_weights_alone():
    network = build(("dsmil", "transformer", "depthwise"))

    masked_cross_entropy(network(torch.randn(5, 12)).logits, torch.tensor([1, -1, 0])).backward()

    for weight in (network.head.weight, network.aggregator.score.weight):
        assert weight.grad.any(dim=1).tolist() == [True, False, True]


def test_an_empty_bag_is_refused():
    with pytest.raises(ValueError, match="empty bag"):
        build(("abmil", "identity", "linear"))(torch.empty(0, 12))


@pytest.mark.parametrize(("aggregator", "rate"), [("abmil", 1e-4), ("dsmil", 2e-4)])
def test_presets_are_the_papers(aggregator, rate):
    recipe = make_recipe(f"paper-{aggregator}")

    assert (recipe.aggregator, recipe.communicator, recipe.head) == (
        aggregator,
        "transformer",
        "depthwise",
    )
    assert (recipe.epochs, recipe.learning_rate, recipe.final_learning_rate) == (10, rate, 5e-6)
    assert (recipe.betas, recipe.weight_decay) == ((0.5, 0.9), 0.005)
