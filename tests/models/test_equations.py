"""Each part against a value worked out by hand."""

from math import exp, log, sqrt, tanh

import pytest
import torch
from torch.testing import assert_close

from histonote.models.paper.network import AGGREGATORS, COMMUNICATORS, HEADS, Output
from histonote.models.paper.training import masked_cross_entropy

B = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
EYE = [[1, 0], [0, 1]]


def sigmoid(x):
    """Also the first of two softmax weights whose scores differ by x."""
    return 1 / (1 + exp(-x))


def with_weights(module, weights):
    """Zero every parameter, then put each given value in the corner of its tensor."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.zero_()
        for name, value in weights.items():
            value = torch.tensor(value, dtype=torch.float32)
            module.get_parameter(name)[tuple(map(slice, value.shape))] = value
    return module


def test_abmil_weights_tiles_separately_for_each_label():
    weights = {"hidden.0.weight": [[1, 0]], "hidden.1.weight": [0.25], "score.weight": [[1], [0]]}
    tiles = torch.tensor([[log(3), 8.0], [-4 * log(2), 1.0]])
    # PReLU gives ln 3 and -ln 2, so label 0 weighs them 3 to 1/2. Label 1 scores both 0.
    attention = torch.tensor([[6 / 7, 1 / 7], [1 / 2, 1 / 2]])

    result = with_weights(AGGREGATORS["abmil"](2, 2), weights)(tiles)

    assert_close(result.attention, attention)
    assert_close(result.embeddings[:, 1], torch.tensor([7.0, 4.5]))
    assert result.top_tile_logits is None


def test_dsmil_attends_to_tiles_like_each_labels_top_tile():
    weights = {
        "score.weight": EYE,
        "score.bias": [0.5, 0],
        "query.0.weight": EYE,
        "query.2.weight": EYE,
    }
    tiles = torch.tensor([[2.0, 0.0], [0.0, 1.0]])
    # The queries are (tanh 2, 0) and (0, tanh 1). Each top tile matches only itself, unscaled.
    first, second = sigmoid(tanh(2) ** 2), sigmoid(tanh(1) ** 2)

    result = with_weights(AGGREGATORS["dsmil"](2, 2), weights)(tiles)

    assert_close(result.top_tile_logits, torch.tensor([2.5, 1.0]))
    assert_close(
        result.embeddings, torch.tensor([[2 * first, 1 - first], [2 - 2 * second, second]])
    )


def test_identity():
    assert COMMUNICATORS["identity"](2)(B).tolist() == [[1, 2], [3, 4]]


def test_bahdanau():
    module = with_weights(
        COMMUNICATORS["bahdanau"](2), {"align.weight": [[0.1, 0], [0.1, -0.2]], "vector": [2, 1]}
    )
    # W B_0 = (0.1, -0.3) and W B_1 = (0.3, -0.5).
    a00, a01, a11 = 2 * tanh(0.2) - tanh(0.6), 2 * tanh(0.4) - tanh(0.8), 2 * tanh(0.6) - tanh(1)
    p, q = sigmoid(a00 - a01), sigmoid(a01 - a11)

    assert_close(module(B), torch.tensor([[3 - 2 * p, 4 - 2 * p], [3 - 2 * q, 4 - 2 * q]]))


def test_transformer():
    weights = {
        "query.weight": [[1, 0], [0, 0]],  # Q = (1, 0), (3, 0)
        "key.weight": [[0, 0.5], [0, 0]],  # K = (1, 0), (2, 0)
        "value.weight": [[0, 1], [1, 0]],  # V = (2, 1), (4, 3)
        "output.weight": [[2, 0], [0, 1]],
        "output.bias": [0, 10],
    }
    p, q = sigmoid((1 - 2) / sqrt(2)), sigmoid((3 - 6) / sqrt(2))

    result = with_weights(COMMUNICATORS["transformer"](2), weights)(B)

    assert_close(result, torch.tensor([[8 - 4 * p, 13 - 2 * p], [8 - 4 * q, 13 - 2 * q]]))


@pytest.mark.parametrize(
    ("head", "weights", "logits"),
    [
        ("linear", {"weight": [1, 10], "bias": [0.5]}, [21.5, 43.5]),
        ("depthwise", {"weight": [[1, 10], [-1, 2]], "bias": [0.5, 1]}, [21.5, 6]),
        (
            "communicating",
            {"weight": [[[1, 0], [0, 10]], [[0, 1], [-1, 0]]], "bias": [0.5, 3]},
            [41.5, 2],
        ),
    ],
)
def test_head(head, weights, logits):
    assert with_weights(HEADS[head](2, 2), weights)(B).tolist() == logits


def test_loss_is_the_mean_over_known_labels():
    logits = torch.tensor([log(3), 50.0, log(4)])  # probabilities 3/4, about 1, and 4/5

    loss = masked_cross_entropy(logits, torch.tensor([1, -1, 0]))

    assert loss.item() == pytest.approx(-(log(3 / 4) + log(1 / 5)) / 2)


def test_two_streams_count_equally_in_the_loss_and_the_probability():
    logits = torch.tensor([[log(3)], [0.0]])

    assert masked_cross_entropy(logits, torch.tensor([1])).item() == pytest.approx(-log(3 / 8) / 2)
    assert Output(logits, None).probabilities.item() == pytest.approx((3 / 4 + 1 / 2) / 2)


@pytest.mark.parametrize(
    ("targets", "gradient"), [([1, -1, 0], [-0.25, 0, 0.25]), ([-1] * 3, [0] * 3)]
)
def test_an_unknown_label_gives_no_gradient(targets, gradient):
    logits = torch.zeros(3, requires_grad=True)

    masked_cross_entropy(logits, torch.tensor(targets)).backward()

    assert logits.grad.tolist() == gradient
