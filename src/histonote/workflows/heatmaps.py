"""`predict --heatmaps`: one answer's table, GeoJSON and picture, over its slide if at hand."""

import contextlib
import dataclasses
import logging
from pathlib import Path

from histonote.bag import Bag, read_bag, read_header
from histonote.errors import InputError
from histonote.evaluation.heatmaps.picture import Reader, write_picture
from histonote.evaluation.heatmaps.tiles import write_geojson, write_scores
from histonote.mil.model import Answer, Model
from histonote.slides.reader import Slide, open_slide
from histonote.workflows.answers import Subject, heatmap_of

log = logging.getLogger(__name__)

_USUAL_TILE_PX = 256


def explain_in_full(subject: Subject, bag: Bag, answer: Answer, model: Model, folder: Path) -> None:
    with contextlib.ExitStack() as stack:
        slide = _opened(subject.slide, stack)
        if bag.coords is None and slide and slide.mpp:  # STAMP's positions are micrometres
            bag = read_bag(subject.bag, slide_mpp=slide.mpp[0])
        heatmap = heatmap_of(bag, answer, model)
        write_scores(folder / f"{subject.slide_id}.csv", heatmap)
        if bag.coords is None:
            log.warning(
                "Bags without tile positions get scores by row, and no picture or GeoJSON. For "
                "those, give HDF5 bags with coords, or the slides."
            )
            return
        if heatmap.tile_size is None:  # a lone tile of another tool's
            heatmap = dataclasses.replace(heatmap, tile_size=(_USUAL_TILE_PX, _USUAL_TILE_PX))
        if slide and (bag.coords.max(axis=0) >= (slide.width, slide.height)).any():
            slide = None  # a preview, or another slide of the same name
        if slide is None:
            log.info("For an overlay on the tissue, give each slide as well as its bag.")

        recorded = read_header(subject.bag).details
        origin = slide.offset if slide else tuple(recorded.get("slide_offset_level0", (0, 0)))
        mpp = recorded.get("slide_mpp") or (slide and slide.mpp)
        write_geojson(folder / f"{subject.slide_id}.geojson", heatmap, origin)
        write_picture(
            folder / f"{subject.slide_id}.png",
            heatmap,
            subject.slide_id,
            _captions(answer, model),
            mpp[0] if mpp else None,
            _reader(slide) if slide else None,
        )


def _opened(path: Path | None, stack: contextlib.ExitStack) -> Slide | None:
    try:
        return stack.enter_context(open_slide(path)) if path else None
    except InputError as error:
        log.warning("%s Its heatmap is drawn without it.", error)
        return None


def _reader(slide: Slide) -> Reader:
    return lambda box, size: slide.read(*box, size)


def _captions(answer: Answer, model: Model) -> dict[str, str]:
    """Each map's name, with the figure that it explains."""
    settings, prediction = model.settings, answer.prediction
    captions = {}
    for label in settings.labels:
        name, value = label, prediction.probabilities[label]
        if label in prediction.conditionals:
            name = f"{label} given {settings.scheme.labels[label].parent}"
            value = prediction.conditionals[label]
        remark = " (only ranks)" if label in settings.ranks_only else ""
        captions[label] = f"{name}: {value:.2f}{remark}"
    return captions
