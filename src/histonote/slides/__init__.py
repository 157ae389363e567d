"""Slides in, bags out (Batchkala et al., section 2.1).

`extract` plans a job for each slide (`jobs`), keeps the bags that are still valid (`reuse`), and
runs the other jobs in a child process (`workers`, `watchdog`) or on Dask (`cluster`). For each
slide, `encode` then calls these in order:

1. `reader` opens the file through one of the `formats`, and `scale` settles its pixel size.
2. `tiles` lays a grid over it, and keeps the tiles that `tissue` or the user's `masks` choose.
3. `stain` normalises the tiles and `budget` picks a few of them, if the user asks for that.
4. One of the `encoders` turns the tiles into features.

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
