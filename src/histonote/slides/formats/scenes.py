"""One slide from the scenes of a file that does not say where they lie on the glass."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from histonote.slides.formats.mosaic import Scene, around, lay_out, mosaic
from histonote.slides.formats.pyramid import Pyramid, same_scale
from histonote.slides.formats.source import Source
from histonote.slides.status import SlideError

SAVE_EACH_SCENE = "save each scene as a slide of its own, such as with `bfconvert -series N`"


def with_all_scenes(
    path: Path, largest: Source, pyramids: Sequence[Pyramid], lists_scenes: bool
) -> Source:
    """Lay the other scenes beside the `largest`, which keeps its coordinates.

    Args:
        lists_scenes: Whether the format describes each image, as a plain TIFF does not.
    """
    main, *others = (pyramid.base for pyramid in pyramids)
    if not others:
        return largest
    for image in others:
        if image.mpp and main.mpp and not same_scale(image.mpp, main.mpp):
            # They may show the same tissue, which would then count twice.
            cause = f"holds scenes at two pixel sizes, {main.mpp:.4g} and {image.mpp:.4g} um/px"
            raise SlideError(path, cause, SAVE_EACH_SCENE)
        if image.size != main.size and not (main.mpp and lists_scenes):
            cause = (
                f"holds a second picture, of {image.size[0]} x {image.size[1]} pixels, and does not"
                " say whether that is a scene or a photograph of the label"
            )
            raise SlideError(path, cause, SAVE_EACH_SCENE)
    places = lay_out([image.size for image in (main, *others)])
    scenes = [Scene(at, at[2:], each.levels) for at, each in zip(places, pyramids, strict=True)]
    remarks = [remark for pyramid in pyramids for remark in pyramid.remarks]
    remarks.append(f"its {len(scenes)} scenes are laid side by side, and all are read")
    return replace(
        largest,
        size=around(scenes)[2:],
        levels=mosaic(scenes, largest.levels),
        bounds=places[0],
        remarks=tuple(dict.fromkeys(remarks)),
    )
