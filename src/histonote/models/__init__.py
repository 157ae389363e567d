"""Training a model on bags, and what a trained model says of a bag.

Shapes are given as N tiles, E features a tile, S slides, O outputs, and M members, which are the
ensemble's models. U is the units that a model learns from: slides for the scheme's labels, and
patients for any other target.
"""
