"""Extraction's default settings, apart from the code so that `--help` need not load torch."""

ENCODER = "timm/resnet18.a1_in1k"
MPP = 0.5
TILE_PX = 224
PRECISION = "exact"
PRECISIONS = ("exact",)
