"""Slide in, bag out (Batchkala et al., section 2.1).

Positions are level-0 pixels, x before y, unless a name says otherwise. Scale is always
micrometres per pixel (`mpp`), never a magnification.
"""
