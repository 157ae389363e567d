"""The default model: an ensemble over folds, whose logits are sums over tiles.

It has O outputs: one for each label, and then one for each child that can be predominant.
"""
