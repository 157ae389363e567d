"""Makers of the tests' slides, bags and tables."""

import csv
from typing import NamedTuple

import numpy as np
import tifffile
import torch

from histonote.cohorts.corrections import histories, standing
from histonote.cohorts.renames import SlideFinder
from histonote.io.tables import write_table
from histonote.predictions import tabulate

GLASS, PINK, PURPLE = (242, 242, 242), (230, 150, 200), (120, 70, 160)


def paint(rows, tile_px=224):
    """An image with one tile for each colour of `rows`.

    Flat purple would be ink, so it gets a grain that leaves its mean as it is.
    """
    pixels = np.array(rows, np.uint8).repeat(tile_px, axis=0).repeat(tile_px, axis=1)
    y, x = np.indices(pixels.shape[:2]) // (tile_px // 4)
    grain = np.where((x + y) % 2, 16, -16) * (pixels == PURPLE).all(axis=-1)
    return (pixels + grain[..., None]).astype(np.uint8)


def write_slide(path, pixels, mpp=0.5, downsamples=(1, 4), **options):
    """A lossless pyramid. `mpp` is a number, an (x, y) pair, or None for no record."""
    with tifffile.TiffWriter(path) as writer:
        for step in downsamples:
            if mpp is not None:
                size = np.broadcast_to(mpp, 2) * step
                options |= {"resolution": tuple(1e4 / size), "resolutionunit": "CENTIMETER"}
            writer.write(
                pixels[::step, ::step],
                subfiletype=int(step > 1),
                **{"tile": (224, 224), "compression": "zlib", "metadata": None} | options,
            )
    return path


def damage_tile(path, level, index):
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages[level]
        offset, length = page.dataoffsets[index], page.databytecounts[index]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(length))


def write_cohort(folder, patients=30, width=6):
    """Bags in which a few tiles show the subtype. Returns the table's rows, to change and save."""
    generator = torch.Generator().manual_seed(0)
    (folder / "bags").mkdir()
    rows = []
    for number in range(patients):
        luad = number % 2
        tiles = torch.randn(8, width, generator=generator) * 0.3
        tiles[:4, luad] += 3
        torch.save(tiles, folder / "bags" / f"s{number:02}.pt")
        split = "test" if number >= patients - 6 else "train"
        ids = {"slide_id": f"s{number:02}", "patient_id": f"p{number:02}", "split": split}
        rows.append(ids | {"luad": luad, "lusc": 1 - luad})
    save_rows(folder / "cohort.csv", rows)
    return rows


def save_rows(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def load_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def errors(result):
    """The error lines of a command's standard error."""
    return [line for line in result.stderr.splitlines() if line.startswith("error: ")]


def write_predictions(path, *arguments, **options):
    write_table(path, *tabulate(*arguments, **options))


class Corrections(NamedTuple):
    labels: dict
    blind: dict


def read_corrections(folder):
    """The corrections as they are stored, without regard to renamed slides or amended reports."""
    found = Corrections({}, {})
    for slide_id, edits in histories(folder, SlideFinder({})).orphans.items():
        for name, correction in standing(edits).items():
            found.labels.setdefault(slide_id, {})[name] = correction.label
        for name, correction in standing([edit for edit in edits if edit.blind]).items():
            found.blind.setdefault(slide_id, {})[name] = correction.label
    return found
