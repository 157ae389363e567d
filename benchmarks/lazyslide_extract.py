"""LazySlide's way from a slide to features. `extraction.py` runs it in LazySlide's environment."""

import sys
from pathlib import Path

import lazyslide as zs
from wsidata import open_wsi


def extract(slide: str, store: str) -> int:
    wsi = open_wsi(slide, store=store)
    zs.pp.find_tissues(wsi)
    zs.pp.tile_tissues(wsi, 224, mpp=max(0.5, wsi.properties.mpp))  # it cannot enlarge tiles
    zs.tl.feature_extraction(
        wsi, "resnet18.a1_in1k", key_added="features", device="cpu", pbar=False
    )
    wsi.write()
    return len(wsi["tiles"])


if __name__ == "__main__":
    folder, *slides = sys.argv[1:]
    print(sum(extract(slide, str(Path(folder, f"{n}.zarr"))) for n, slide in enumerate(slides)))
