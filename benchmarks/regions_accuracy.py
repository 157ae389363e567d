"""How well `regions` measures areas from 20 marked tiles a class.

    python benchmarks/regions_accuracy.py DATA MAKE_SLIDE WORK

DATA holds wsss4luad/, MAKE_SLIDE writes mosaics of lung patches, and WORK keeps slides and bags.
"""

import csv
import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

import histonote
from histonote.regions.marks import Mark, examples_of
from histonote.regions.model import fit
from histonote.regions.tiles import read_tiles

DATA, MAKE_SLIDE, WORK = map(Path, sys.argv[1:4])
EXAMPLES, DRAWS, TILE_UM = 20, 20, 112


def mosaic(name, tiles, split, mix, seed):
    path = WORK / "mosaics" / f"{name}.svs"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        options = {"tiles": tiles, "mpp": 0.5, "split": split, "mix": mix, "seed": seed}
        words = [f"--{option}={value}" for option, value in options.items()]
        subprocess.run([sys.executable, MAKE_SLIDE, path, *words], check=True)
    [slide] = histonote.extract(path, WORK / "mosaic-bags", previews=False).slides
    with path.with_suffix(".truth.csv").open() as file:
        return read_tiles(slide.bag), list(csv.DictReader(file))


def mosaics():
    train, cells = mosaic("train", 600, "train", "lung_n=1,lung_aca=1,lung_scc=1", 0)
    tests = {
        p: mosaic(
            f"t{p}", 300, "test", f"lung_n={100 - p},lung_aca={p * 0.6},lung_scc={p * 0.4}", p
        )
        for p in (10, 30, 50, 70, 90)
    }
    tumour_errors, class_errors, unknown = [], [], []
    for draw in range(DRAWS):
        marks, random = [], np.random.default_rng(draw)
        for name in ("lung_aca", "lung_n", "lung_scc"):
            own = [(int(cell["x"]), int(cell["y"])) for cell in cells if cell["class"] == name]
            chosen = random.choice(own, EXAMPLES, replace=False)
            marks += [Mark(name, shapely.box(x, y, x + 224, y + 224)) for x, y in chosen]
        model = fit([examples_of(marks, train)], train.origin)
        for tiles, truth in tests.values():
            found = np.bincount(model.classify(tiles).classes, minlength=4) / len(tiles.coords)
            true = [np.mean([cell["class"] == name for cell in truth]) for name in model.classes]
            error = 100 * (found[:3] - true)
            tumour_errors.append(abs(error[0] + error[2]))
            class_errors.append(np.abs(error).max())
            unknown.append(100 * found[3])
    print(f"Mosaics: {DRAWS} draws of the marks, five mosaics each; errors in points")
    for title, values, target in [("tumour", tumour_errors, 5), ("worst class", class_errors, 10)]:
        within = np.mean(np.array(values) <= target)
        print(
            f"  {title}: mean {np.mean(values):.1f}, worst {max(values):.1f}, "
            f"{within:.0%} within {target}"
        )
    print(f"  unknown: {np.mean(unknown):.1f}% of the tissue")


def wsss_images():
    """Each image's tiles, their colours, and each tile's pixels of each value of the mask."""
    folder = DATA / "wsss4luad"
    result = histonote.extract(folder / "images", WORK / "wsss-bags", slide_mpp=1, previews=False)
    for slide in (each for each in result.slides if each.bag):
        tiles = read_tiles(slide.bag)
        pixels = np.asarray(Image.open(folder / "images" / f"{slide.slide_id}.jpg").convert("RGB"))
        mask = np.asarray(Image.open(next((folder / "masks").glob(f"{slide.slide_id}.*"))))
        boxes = [np.s_[y : y + TILE_UM, x : x + TILE_UM] for x, y in tiles.coords]
        colours = np.float32([[*pixels[b].mean((0, 1)), *pixels[b].std((0, 1))] for b in boxes])
        counts = np.array([np.bincount(mask[box].ravel(), minlength=4)[:4] for box in boxes])
        by_colour = dataclasses.replace(tiles, features=colours)
        yield slide.slide_id, {"the encoder": tiles, "colour alone": by_colour}, counts


def wsss():
    images = list(wsss_images())
    taught = [each for each in images if each[0].startswith("val")]
    tested = [each for each in images if each[0].startswith("test")]
    counts = np.vstack([each[2] for each in taught])
    print(f"WSSS4LUAD: marks on {len(taught)} images, tested on {len(tested)}; {DRAWS} draws")
    for kind in ("the encoder", "colour alone"):
        features = np.vstack([each[1][kind].features for each in taught])
        scores = []
        for draw in range(DRAWS):
            random, examples = np.random.default_rng(draw), {}
            for name, value in (("stroma", 2), ("tumour", 1)):  # a person marks clear examples
                clear = np.flatnonzero(counts[:, value] > 0.6 * TILE_UM**2)
                examples[name] = features[random.choice(clear, EXAMPLES, replace=False)]
            model = fit([examples], taught[0][1][kind].origin)
            answers = [model.classify(tiles[kind]).classes for _, tiles, _ in tested]
            scores.append(wsss_scores(answers, tested))
        print(f"  {kind}: {summary(np.mean(scores, axis=0))}")
    oracle = [np.where(counts[:, 1] > counts[:, 2], 1, 0) for *_, counts in tested]
    print(f"  each tile's true majority: {summary(wsss_scores(oracle, tested))}")


def summary(scores):
    accuracy, clear, unknown, error = scores
    return (
        f"{accuracy:.1%} of tiles right, {clear:.1%} of clear ones, {unknown:.1%} unknown; "
        f"an image's tumour share off by {error:.1f} points"
    )


def wsss_scores(answers, images):
    """Over the tiles that are mostly tumour or stroma. True shares count the mask's pixels."""
    right, clear, unknown, errors = [], [], [], []
    for called, (*_, counts) in zip(answers, images, strict=True):
        scored = counts[:, 1:3].sum(axis=1) > 0.5 * TILE_UM**2
        called, (tumour, stroma) = called[scored], counts[scored, 1:3].T
        right += list(called == (tumour > stroma))
        clear += list(np.maximum(tumour, stroma) > 0.9 * (tumour + stroma))
        unknown += list(called == 2)
        if len(called) >= 4:
            errors.append(100 * abs(np.mean(called == 1) - tumour.sum() / (tumour + stroma).sum()))
    return np.mean(right), np.mean(np.array(right)[clear]), np.mean(unknown), np.mean(errors)


if __name__ == "__main__":
    mosaics()
    wsss()
