"""Training a model on bags, and what a trained model says of a bag.

`train` has `data` choose the slides and folds, and `objectives` and `hierarchy` say what is fitted.
`ensemble` fits `network` and `linear` on tiles from `sampling`, and `calibration` follows. The
result is a `model` with a `card`, which `folder` stores and `share` copies. `paper` has the
networks of Batchkala et al.

Shapes are given as N tiles, E features a tile, S slides, O outputs, and M members, which are the
ensemble's models. U is the units that a model learns from: slides for the scheme's labels, and
patients for any other target.
"""
