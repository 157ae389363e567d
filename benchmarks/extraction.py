"""`extract` on one slide, beside the encoder alone on as many tiles that are already in memory."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

import histonote
from histonote.slides.defaults import ENCODER, TILE_PX
from histonote.slides.encoders import ENCODERS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path)
    slide, extract, encoder = parser.parse_args().slide, histonote.extract, ENCODERS[ENCODER]()
    batch = np.random.default_rng(0).integers(0, 256, (8, TILE_PX, TILE_PX, 3), np.uint8)
    encoder(batch)
    loaded = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        tiles = extract(slide, folder).slides[0].tiles
        whole = tiles / (time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    start, batches = time.perf_counter(), max(1, tiles // len(batch))
    for _ in range(batches):
        encoder(batch)
    alone = batches * len(batch) / (time.perf_counter() - start)
    print(f"{tiles} tiles at {whole:.1f} a second: {whole / alone:.2f} of the encoder's own rate")
    print(f"peak memory: {peak / loaded:.2f} times that of the encoder alone")


if __name__ == "__main__":
    main()
