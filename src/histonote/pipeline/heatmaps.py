"""`predict --heatmaps`: one prediction's table, GeoJSON and picture, over its slide if at hand."""

import contextlib
import logging
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histonote.errors import InputError
from histonote.evaluation.heatmaps import Reader, write_picture
from histonote.evaluation.tile_scores import write_geojson, write_scores
from histonote.io.bags import Bag, read_header
from histonote.io.storage import together
from histonote.models.model import Explanation, Model
from histonote.pipeline.batch import Subject, heatmap_of
from histonote.predictions import Prediction
from histonote.slides.reader import Slide, open_slide

log = logging.getLogger(__name__)

_ENDINGS = ("csv", "geojson", "png")
_LEAST_MPP = 0.01
_NO_POSITIONS = (
    "Bags without tile positions get scores by row, and no picture or GeoJSON. For those, give "
    "HDF5 bags with coords."
)
_NO_PIXEL_SIZE = (
    "STAMP's bags place their tiles in micrometres, so they get scores by row and no GeoJSON. For "
    "positions in pixels, give the slides too, or --slide-mpp."
)


def explain_in_full(
    subject: Subject, bag: Bag, explanation: Explanation, model: Model, folder: Path
) -> None:
    table, geojson, picture = (folder / f"{subject.slide_id}.{end}" for end in _ENDINGS)
    with contextlib.ExitStack() as stack, together():
        slide = _opened(subject.slide, stack)
        mpp = slide.mpp[0] if slide and slide.mpp else subject.slide_mpp
        bag = bag.in_pixels(mpp) if mpp else bag
        heatmap = heatmap_of(bag, explanation, model)
        write_scores(table, heatmap)
        if bag.coords is not None:
            header, slide = read_header(subject.bag), _if_it_fits(slide, bag.coords)
            recorded, _ = header.pair("slide_mpp") or (0, 0)
            mpp = recorded if recorded > _LEAST_MPP else mpp
            left, top = slide.offset if slide else header.pair("slide_offset_level0") or (0, 0)
            write_geojson(geojson, heatmap, (round(left), round(top)))
        elif bag.micrometres:
            log.warning(_NO_PIXEL_SIZE)
            heatmap, mpp, slide = heatmap_of(bag.in_pixels(1), explanation, model), 1, None
        else:
            log.warning(_NO_POSITIONS)
            return
        captions = _captions(explanation.prediction, model)
        write_picture(picture, heatmap, subject.slide_id, captions, mpp, _reader(slide))


def _if_it_fits(slide: Slide | None, coords: NDArray[np.int64]) -> Slide | None:
    """None for a preview, or another slide of the same name."""
    if slide and (coords.max(axis=0) < (slide.width, slide.height)).all():
        return slide
    log.info("For an overlay on the tissue, give each slide as well as its bag.")
    return None


def _opened(path: Path | None, stack: contextlib.ExitStack) -> Slide | None:
    try:
        return stack.enter_context(open_slide(path)) if path else None
    except InputError as error:
        log.warning("%s Its heatmap is drawn without it.", error)
        return None


def _reader(slide: Slide | None) -> Reader | None:
    return (lambda box, size: slide.read(*box, size)) if slide else None


def _captions(prediction: Prediction, model: Model) -> dict[str, str]:
    """Each map's name, with the figure that it explains."""
    settings, captions = model.settings, {}
    for label in settings.labels:
        name, value = label, prediction.probabilities[label]
        if label in prediction.conditionals:
            name = f"{label} given {settings.scheme.labels[label].parent}"
            value = prediction.conditionals[label]
        remark = " (only ranks)" if label in settings.ranks_only else ""
        captions[label] = f"{name}: {value:.2f}{remark}"
    return captions
