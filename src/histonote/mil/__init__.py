"""Bags and labels in, model and predictions out (Batchkala et al., sections 2.2 to 2.4 and 4).

Shapes are given as in the paper: N tiles, E features a tile, C labels.
"""
