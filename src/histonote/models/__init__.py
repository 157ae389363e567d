"""Bags and labels in, model and predictions out.

Shapes are given as N tiles, E features a tile, C labels, S slides and M members.
"""
