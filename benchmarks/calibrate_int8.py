"""Measure the activation ranges of both ResNet-18 encoders, and write the file that ships.

It uses only training patches of the lung set. They are blurred and mostly violet, so most are
re-stained at random, and some are shrunk fourfold in area to give the sharpness of a real scan.
"""

import argparse
import csv
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from histonote import slides
from histonote.slides.encoders import resnet, resnet_int8, torch_models
from histonote.slides.encoders.resnet_int8 import range_name
from histonote.slides.encoders.resolve import find_encoder

TILES_OF_EACH_KIND = 80
LARGEST: dict[str, torch.Tensor] = defaultdict(lambda: torch.zeros(1))


class Recording(torch_models.TorchLayers):
    def conv(self, conv, x, relu):
        y = super().conv(conv, x, relu)
        # What falls far below zero before a sum is lost to the ReLU after it anyway.
        if conv.name == "layer4.1.conv2":
            self.record(conv.name, y)
        elif not conv.name.endswith("conv2"):
            self.record(conv.name, y.abs())
        return y

    def join(self, block, residual, skip):
        y = super().join(block, residual, skip)
        if block == "layer4.1":
            self.record(f"{block}.conv2", skip)
        else:
            self.record(block, y)
        return y

    def record(self, name: str, values: torch.Tensor) -> None:
        key = range_name(name)
        LARGEST[key] = torch.maximum(LARGEST[key], values.amax(dim=(0, 2, 3)))


def restained(tile: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    density = -np.log((tile + 1.0) / 256)
    density -= np.percentile(density, 1, axis=(0, 1)) * generator.integers(2)  # white glass
    mixing = np.eye(3) + generator.normal(0, 0.12, (3, 3))
    density = density @ mixing * generator.uniform(0.6, 1.4, 3) * generator.uniform(0.6, 2)
    return np.clip(256 * np.exp(-density) - 1, 0, 255)


def calibration_tiles(folder: Path) -> Iterator[np.ndarray]:
    with (folder / "patches.csv").open(newline="") as file:
        paths = [folder / row["path"] for row in csv.DictReader(file) if row["split"] == "train"]
    generator = np.random.default_rng(0)

    def patch(side: int) -> np.ndarray:
        with Image.open(paths[generator.integers(len(paths))]) as image:
            return np.asarray(image.convert("RGB").resize((side, side), Image.Resampling.LANCZOS))

    for _ in range(TILES_OF_EACH_KIND):
        yield patch(224)
        yield restained(patch(224), generator)
        yield restained(np.vstack([np.hstack([patch(112), patch(112)]) for _ in "ab"]), generator)


def widened(largest: np.ndarray) -> list[float]:
    """Halfway, on a log scale, to the widest channel: other tissue excites other channels."""
    widest = largest.max()
    return [float(f"{value:.3g}") for value in np.sqrt(largest.clip(widest / 10) * widest)]


@torch.no_grad()
def measure(name: str, patches: Path) -> str:
    """One encoder's entry in the file."""
    LARGEST.clear()
    files = find_encoder(name)
    weights, convolutions = resnet.read_weights(files), torch_models.network(files).model
    for tile in calibration_tiles(patches):
        image = torch_models.normalised(tile[None].astype(np.float32), files.recipe)
        image = torch.nn.functional.avg_pool2d(image, files.recipe.shrink)
        resnet.features(Recording(convolutions, image), weights, files.recipe.layout)
    lines = [f'  "{key}": {widened(values.numpy())}' for key, values in LARGEST.items()]
    return f'"{files.sha256}": {{\n' + ",\n".join(lines) + "\n}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patches", type=Path, help="$DATA/lung_patches")
    patches = parser.parse_args().patches
    entries = [measure(name, patches) for name in (slides.RESNET, slides.ENCODER)]
    path = Path(resnet_int8.__file__).with_name(resnet_int8.RANGES_FILE)
    path.write_text("{" + ", ".join(entries) + "}\n")
    print(f"wrote {path}")


if __name__ == "__main__":
    main()
