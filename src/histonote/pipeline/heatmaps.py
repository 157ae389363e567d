"""`predict --heatmaps`: one prediction's table, GeoJSON and picture, over its slide if at hand."""

import functools
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histonote.cohort import SlideRecord
from histonote.errors import AccessError, InputError
from histonote.evaluation.heatmaps import Reader, write_picture
from histonote.evaluation.tile_scores import write_geojson, write_scores
from histonote.io.bags import Bag, read_header
from histonote.io.storage import together
from histonote.models.model import Explanation, Model
from histonote.pipeline.batch import heatmap_of
from histonote.predictions import Prediction
from histonote.slides.guarded import GuardedSlide, SlideReaders
from histonote.targets import Number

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
_WITHOUT_SLIDE = "%s Its heatmap is drawn without it."


@dataclass(frozen=True)
class HeatmapWriter:
    """An explainer that writes all three files. Slides are read in a process that may crash."""

    folder: Path
    readers: SlideReaders
    slide_mpp: float | None
    """The pixel size that the user gave, for a slide that records none or is not at hand."""

    def __call__(
        self, record: SlideRecord, bag: Bag, explanation: Explanation, model: Model
    ) -> None:
        assert record.bag is not None
        table, geojson, picture = (self.folder / f"{record.slide_id}.{end}" for end in _ENDINGS)
        slide = self._opened(record.slide)
        mpp = slide.mpp[0] if slide and slide.mpp else self.slide_mpp
        bag = bag.in_pixels(mpp) if mpp else bag
        heatmap = heatmap_of(bag, explanation)
        with together():
            write_scores(table, heatmap)
            if bag.coords is not None:
                header, slide = read_header(record.bag), _if_it_fits(slide, bag.coords)
                recorded, _ = header.pair("slide_mpp") or (0, 0)
                mpp = recorded if recorded > _LEAST_MPP else mpp
                left, top = slide.offset if slide else header.pair("slide_offset_level0") or (0, 0)
                write_geojson(geojson, heatmap, (round(left), round(top)))
            elif bag.micrometres:
                log.warning(_NO_PIXEL_SIZE)
                bag, mpp, slide = bag.in_pixels(1), 1, None
            else:
                log.warning(_NO_POSITIONS)
                return
            # A number's bias, such as the mean age, would give every tile the same colour.
            shown = heatmap_of(bag, explanation, not isinstance(model.settings.target, Number))
            captions = _captions(explanation.prediction, model)
            draw = functools.partial(write_picture, picture, shown, record.slide_id, captions, mpp)
            try:
                draw(_reader(slide))
            except InputError as error:
                if slide is None or isinstance(error, AccessError):
                    raise
                log.warning(_WITHOUT_SLIDE, error)
                draw(None)

    def _opened(self, path: Path | None) -> GuardedSlide | None:
        try:
            return self.readers.open(path) if path else None
        except InputError as error:
            log.warning(_WITHOUT_SLIDE, error)
            return None


def _if_it_fits(slide: GuardedSlide | None, coords: NDArray[np.int64]) -> GuardedSlide | None:
    """None for a preview, or another slide of the same name."""
    if slide and (coords.max(axis=0) < (slide.width, slide.height)).all():
        return slide
    log.info("For an overlay on the tissue, give each slide as well as its bag.")
    return None


def _reader(slide: GuardedSlide | None) -> Reader | None:
    return (lambda box, size: slide.read(*box, size)) if slide else None


def _captions(prediction: Prediction, model: Model) -> dict[str, str]:
    """Each map's name, with the figure that it explains and any reason to doubt that."""
    settings, captions = model.settings, {}
    flags = f"Flagged: {', '.join(prediction.flags)}\n" if prediction.flags else ""
    for output, value in prediction.scores.items():
        name, figure = output, value
        if settings.scheme and output in prediction.conditionals:
            name = f"{output} given {settings.scheme.labels[output].parent}"
            figure = prediction.conditionals[output]
        remark = " (only ranks)" if output in settings.ranks_only else ""
        captions[output] = f"{flags}{name}: {figure:.2f}{remark}"
    return captions
