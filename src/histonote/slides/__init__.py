"""Slides in, bags out (Batchkala et al., section 2.1).

The defaults are here so that `--help` can show them without loading any image library.

Positions are level-0 pixels, x before y, unless a name says otherwise. Scale is always
micrometres per pixel (`mpp`), never a magnification.
"""

ENCODER = "resnet18-early"
RESNET = "timm/resnet18.a1_in1k"
"""The whole ResNet-18, whose weights the default encoder shares."""
MPP = 0.5
TILE_PX = 224
FAST, EXACT = PRECISIONS = ("fast", "exact")
STAINS = ("none", "macenko")
