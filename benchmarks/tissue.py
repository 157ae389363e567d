"""Tissue finding on real images: how much lung is kept, and how much of a marked artefact."""

import argparse
import csv
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from histonote.slides.tissue import find_tissue

GLASS, CELL_PX, ACROSS, TISSUE_SHARE = 243, 16, 40, 0.25
CHANGES = {
    "as they are": lambda rgb: rgb,
    "a quarter of the contrast": lambda rgb: GLASS - (GLASS - rgb) / 4,
    "an eighth of the contrast": lambda rgb: GLASS - (GLASS - rgb) / 8,
    "twice the density": lambda rgb: rgb**2 / GLASS,
    "a dim lamp": lambda rgb: rgb * 0.7,
    "a yellow cast": lambda rgb: rgb * (1, 0.97, 0.88),
    "blurred by 8 um": lambda rgb: np.asarray(
        Image.fromarray(rgb.astype(np.uint8)).filter(ImageFilter.GaussianBlur(8 / 7))
    ),
}


def mosaic(folder: Path) -> np.ndarray:
    """The patches side by side, at the overview's scale."""
    with (folder / "patches.csv").open(newline="") as file:
        images = (Image.open(folder / row["path"]) for row in csv.DictReader(file))
        cells = [np.asarray(image.convert("RGB").reduce(224 // CELL_PX)) for image in images]
    starts = range(0, len(cells) - ACROSS + 1, ACROSS)
    return np.vstack([np.hstack(cells[start : start + ACROSS]) for start in starts])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    lung = mosaic(data / "lung_patches")
    slide = np.pad(lung, ((0, 160), (0, 0), (0, 0)), constant_values=GLASS).astype(float)
    for name, change in CHANGES.items():
        mask = find_tissue(change(slide).round().clip(0, 255).astype(np.uint8)).mask[: len(lung)]
        shares = mask.reshape(-1, CELL_PX, ACROSS, CELL_PX).mean(axis=(1, 3))
        print(f"lung patches, {name}: {(shares >= TISSUE_SHARE).sum()} of {shares.size} kept")
    for path in sorted(data.glob("thumbnails/*_mask.png")):
        image = Image.open(path.with_name(path.name.replace("_mask", ""))).convert("RGB")
        marked = np.asarray(Image.open(path).convert("L")) > 0
        print(f"{path.name}: {find_tissue(np.asarray(image)).mask[marked].mean():.1%} of it kept")


if __name__ == "__main__":
    main()
