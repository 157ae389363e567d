"""The masked cross-entropy (section 4)."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits


def masked_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Binary cross-entropy, averaged over the known labels K and over the streams.

        L = -1/|K| sum_{c in K} [t_c log sigmoid(y_c) + (1 - t_c) log(1 - sigmoid(y_c))]

    Args:
        logits: (streams, C) or (C,).
        targets: (C,) of 1, 0, or -1 for unknown. With none known the loss is 0.
    """
    known = (targets >= 0).expand_as(logits)
    filled = targets.clamp(min=0).to(logits.dtype).expand_as(logits)
    losses = binary_cross_entropy_with_logits(logits, filled, reduction="none")
    return (losses * known).sum() / known.sum().clamp(min=1)
