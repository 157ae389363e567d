"""Tissue finding on real images: how much lung and artefact is kept, and each slide's stain."""

import argparse
import csv
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from histonote.slides.reader import open_slide
from histonote.slides.stain import identify_stain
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


def as_slide(files: list[Path]) -> np.ndarray:
    """Tiles of 112 um in a square on glass, at the overview's scale."""
    cells = [np.asarray(Image.open(file).convert("RGB").reduce(224 // CELL_PX)) for file in files]
    side = int(len(cells) ** 0.5)
    square = np.vstack([np.hstack(cells[row * side :][:side]) for row in range(side)])
    return np.pad(square, ((32, 32), (32, 32), (0, 0)), constant_values=GLASS)


def overview(path: Path) -> np.ndarray:
    with open_slide(path) as slide:
        return np.asarray(slide.thumbnail(round(max(slide.width, slide.height) * slide.mpp[0] / 7)))


def stain_of(rgb: np.ndarray) -> str:
    found = find_tissue(rgb)
    return identify_stain(rgb, found.mask, found.glass).value


def report_stains(data: Path) -> None:
    def pictures(pattern: str, step: int) -> list[np.ndarray]:
        files = (file for file in sorted(data.glob(pattern)) if "_mask" not in file.name)
        return [np.asarray(Image.open(file).convert("RGB").reduce(step)) for file in files]

    patches = sorted(data.glob("lung_patches/*/*"))
    sets = {
        "atlas_tiles, by slide": [
            as_slide(sorted(f.iterdir())) for f in data.glob("atlas_tiles/*/")
        ],
        "lung_patches, in sixteens": [as_slide(patches[i : i + 16]) for i in range(0, 1472, 16)],
        "wsss4luad": pictures("wsss4luad/images/*", 7),
        "thumbnails": pictures("thumbnails/*.png", 1),
    }
    for name, images in sets.items():
        print(f"{name}: {dict(Counter(map(stain_of, images)))}")
    for path in sorted(data.glob("*_slides/*.tiff")):
        found = find_tissue(rgb := overview(path))
        stain = identify_stain(rgb, found.mask, found.glass)
        print(f"{path.name}: {stain}, {found.mask.sum() * 49e-6:.1f} mm2 of tissue")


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
    report_stains(data)


if __name__ == "__main__":
    main()
