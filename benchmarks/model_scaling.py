"""CPU time and peak memory of `train`, `predict`, `evaluate` and `audit` at ten times each size.

The bags are synthetic: hard links to a few files, which spares the disk and not the reader. Each
job runs in a process of its own, forked after the imports, on one thread.
"""

import argparse
import importlib
import logging
import os
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import histonote
from histonote.io.bags import Bag, write_bag
from histonote.io.tables import write_table

PATTERNS = ("acinar", "lepidic", "micropapillary", "papillary", "solid")
KINDS, SLIDES_A_SITE, SLIDES_A_HEATMAP = 10, 20, 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slides", type=int, default=200)
    parser.add_argument("--tiles", type=int, default=1000)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--grow", nargs="*", default=["slides", "tiles", "width"])
    parser.add_argument("--only", default="", help="the start of a job's name, such as audit")
    usual = vars(parser.parse_args())
    growing, only = usual.pop("grow"), usual.pop("only")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    for name in ("torch._dynamo", "histonote.pipeline.ablate", "histonote.pipeline.heatmaps"):
        importlib.import_module(name)
    print(f"doing nothing: {cost(lambda: None)}")
    for size in [usual, *(usual | {name: 10 * usual[name]} for name in growing)]:
        with tempfile.TemporaryDirectory() as folder:
            print(size, flush=True)
            cost(lambda size=size, folder=folder: write_cohort(Path(folder), **size))
            for name, job in jobs(Path(folder)).items():
                if name.startswith(only):
                    print(f"  {name}: {cost(job)}", flush=True)


def jobs(folder: Path) -> dict[str, Callable[[], object]]:
    cohort, bags, model, out = (folder / name for name in ("cohort.csv", "bags", "model", "out"))
    few = sorted(bags.iterdir())[::SLIDES_A_HEATMAP]
    return {
        "train paper-dsmil": lambda: histonote.train(
            cohort, bags, model, preset="paper-dsmil", epochs=1
        ),
        "train default": lambda: histonote.train(cohort, bags, model, epochs=2),
        f"predict --heatmaps, {len(few)} slides": lambda: histonote.predict(
            model, few, out, heatmaps=True
        ),
        "predict": lambda: histonote.predict(model, bags, out),
        "evaluate": lambda: histonote.evaluate(out, cohort, out),
        "audit": lambda: histonote.audit(cohort, bags),
    }


def cost(job: Callable[[], object]) -> str:
    if not (child := os.fork()):
        try:
            job()
        except Exception:
            traceback.print_exc()
        os._exit(0)
    usage = os.wait4(child, 0)[2]
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def write_cohort(folder: Path, slides: int, tiles: int, width: int) -> None:
    rng, rows = np.random.default_rng(0), []
    coords = np.column_stack(np.divmod(np.arange(tiles), round(tiles**0.5))) * 224
    for number in range(slides):
        path, kind = folder / "bags" / f"s{number}.h5", number % KINDS
        if number < KINDS:
            features = rng.standard_normal((tiles, width), np.float32)
            features[: tiles // 10, kind::KINDS] += 1
            write_bag(path, Bag(features, coords), {})
        else:
            os.link(path.with_stem(f"s{kind}"), path)
        luad = int(kind < len(PATTERNS))
        patterns = [2 if kind == n else "" if luad else 0 for n in range(len(PATTERNS))]
        rows.append([path.stem, f"p{number}", number // SLIDES_A_SITE, luad, 1 - luad, *patterns])
    columns = ["slide_id", "patient_id", "site", "luad", "lusc", *PATTERNS]
    write_table(folder / "cohort.csv", columns, rows)


if __name__ == "__main__":
    main()
