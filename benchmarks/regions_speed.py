"""The cost of finding similar tiles and of learning an overlay again, on synthetic features.

Each is a ratio of CPU times on one thread, to a baseline in the same process.
"""

import resource
import time

import numpy as np
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from histonote.io.bags import Origin
from histonote.regions.areas import measure
from histonote.regions.explore import Atlas, TileIndex
from histonote.regions.model import fit
from histonote.regions.tiles import SlideTiles

WIDTH, SLIDES, SIDE = 832, 100, 100
"""The default encoder's width, and a million tiles as slides of 100 by 100."""
ORIGIN = Origin(width=WIDTH)
COORDS = np.indices((SIDE, SIDE)).reshape(2, -1).T * 224
CLASSES = np.arange(SIDE**2) * 3 // SIDE**2
# Real features vary mostly along a few axes.
AXES = np.random.default_rng(0).normal(size=(48, WIDTH)) / np.arange(1, 49)[:, None] ** 0.5


def slide(number):
    random = np.random.default_rng(number)
    hidden = random.standard_normal((SIDE**2, len(AXES)), np.float32) + 3 * np.eye(48)[CLASSES]
    features = hidden.astype(np.float32) @ AXES.astype(np.float32)
    features += random.random(features.shape, np.float32)
    rows = np.arange(SIDE**2)
    return SlideTiles(features, COORDS, rows, rows >= 0, (224, 224), ORIGIN, (0.5, 0.5))


def cpu_ms(work, repeats=7):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1000 * float(np.median(times))


def relearning(examples):
    tiles = slide(0)
    marked = np.random.default_rng(0).choice(SIDE**2, examples, replace=False)
    features, classes = tiles.features[marked], CLASSES[marked]

    def ours():
        model = fit([{str(name): features[classes == name] for name in range(3)}], ORIGIN)
        measure(model.names, model.classify(tiles).classes, tiles.tile_mm2)

    def theirs():
        LogisticRegression(max_iter=1000).fit(features, classes).predict_proba(tiles.features)

    own, baseline = cpu_ms(ours), cpu_ms(theirs)
    print(
        f"10,000 tiles from {examples:,} examples: {own:.0f} ms, scikit-learn {baseline:.0f} ms, "
        f"ratio {own / baseline:.2f}"
    )


def searching():
    names = list(map(str, range(SLIDES)))
    atlas = Atlas(((name, slide(int(name))) for name in names[:8]), 8)
    index, query, one_pass = TileIndex(atlas, SLIDES), slide(SLIDES).features[0], 0.0
    for name in names:  # all the features together would take 3.3 GB
        tiles = slide(int(name))
        one_pass += cpu_ms(lambda tiles=tiles: tiles.features @ query, repeats=1)
        index.add(name, tiles)
    own = cpu_ms(lambda: index.most_similar(query, names, 16))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(
        f"Similar tiles among a million: {own:.0f} ms, one NumPy pass {one_pass:.0f} ms, "
        f"ratio {own / one_pass:.2f}; peak memory {peak} MiB"
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        for count in (60, 300, 3000):
            relearning(count)
        searching()
