"""A transformer in int8 with `--max-tiles`, beside float32 on every tile: two whole commands.

Float32 on thousands of tiles takes a quarter of an hour. So it encodes `--sample` tiles, and its
time in the encoder is scaled to all of them; its start-up and reading are counted once, unscaled.
The cosine compares int8 with float32 on those sampled tiles.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import histonote
from histonote.slides.encoders import find_encoder, load_encoder
from histonote.slides.encoders.catalogue import cosine


def extract(slide: Path, output: Path, *options: object) -> tuple[float, dict[str, float]]:
    """The command's seconds, and those of its stages."""
    words = [sys.executable, "-m", "histonote", "extract", slide, "-o", output, "-v", *options]
    start = time.perf_counter()
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=True)
    stages = re.findall(r"^ *([a-z ,]+?) +([\d.]+) s +\d+%$", done.stderr, re.MULTILINE)
    return time.perf_counter() - start, {name: float(seconds) for name, seconds in stages}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path)
    parser.add_argument("--encoder", default="google/vit-base-patch16-224")
    parser.add_argument("--max-tiles", type=int, default=256)
    parser.add_argument("--sample", type=int, default=96)
    args = parser.parse_args()
    files, chosen = find_encoder(args.encoder), ("--encoder", args.encoder, "--max-tiles")
    int8 = load_encoder(files, "fast", files.recipe.tile_px)  # which fills the cache
    with tempfile.TemporaryDirectory() as name:
        fast_s, _ = extract(args.slide, Path(name, "fast"), *chosen, args.max_tiles)
        sample_s, stages = extract(
            args.slide, Path(name, "exact"), *chosen, args.sample, "--precision", "exact"
        )
        bag = histonote.read_bag(next(Path(name, "exact").glob("*.h5")))
    count = len(bag.all_coords)
    exact_s = sample_s - stages["scanning"] - stages["choosing tiles"]
    exact_s += stages["encoding"] * (count / args.sample - 1)
    print(f"{int8.arithmetic} on {args.max_tiles} of {count} tiles: {fast_s:.1f} s")
    print(
        f"float32 on all, scaled from {args.sample}: {exact_s:.0f} s, {exact_s / fast_s:.1f} times"
    )

    with histonote.open_slide(args.slide) as slide:
        size = (int8.side_px,) * 2
        tiles = [slide.read(x, y, *bag.tile_size_level0, size) for x, y in bag.coords.tolist()]
    features, mean = int8(np.array(tiles)), bag.features.mean(axis=0)
    plain, centred = cosine(features, bag.features), cosine(features - mean, bag.features - mean)
    print(f"cosine {plain.mean():.4f}, lowest {plain.min():.4f}, centred {centred.mean():.4f}")


if __name__ == "__main__":
    main()
