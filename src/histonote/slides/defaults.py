"""Extraction's defaults and choices, apart from the code so that `--help` is immediate."""

ENCODER = "timm/resnet18.a1_in1k"
MPP = 0.5
TILE_PX = 224
FAST, EXACT = PRECISIONS = ("fast", "exact")
STAINS = ("none", "macenko")
