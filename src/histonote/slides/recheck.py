"""Checking that a bag which release 0.1.0 wrote shows its slide as this release reads it.

That release took some slides' preview, wrong colours, blurred focal plane or other scene for the
slide, and its bags do not say so. The cheap tests come first, and few slides need the last one,
which encodes some tiles again. Only evidence counts against a bag, as it may have cost hours.
"""

import contextlib
import functools
import hashlib
import logging
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import openslide

from histonote import __version__, slides
from histonote.errors import InputError
from histonote.io.bags import Extraction, read_bag, read_header
from histonote.io.storage import PathLike, cache_folder, stamp
from histonote.runtime import Progress, silent
from histonote.slides import identity
from histonote.slides.encode import encode_again
from histonote.slides.encoders.load import kept_encoder
from histonote.slides.encoders.resolve import EncoderFiles, encoder_of
from histonote.slides.formats.source import Box
from histonote.slides.formats.vendors import open_vendor
from histonote.slides.guarded import call_on_slide
from histonote.slides.masks import read_mask
from histonote.slides.reader import Slide
from histonote.slides.scale import PixelSize
from histonote.slides.tiles import Grid, overview_size
from histonote.slides.watchdog import Child, ChildLostError

log = logging.getLogger(__name__)

_RELEASE = "0.1.0"
_TILES, _PROBE_PX = 4, 64
_MAX_PIXEL_DIFFERENCE = 3  # out of 255; decoders differ by rounding, and colour spaces by 30
# The distance between two rows of features, relative to their length. int8 may lie 0.14 from
# float32, which is a cosine of 0.99.
_MAX_DISTANCE, _MAX_DISTANCE_ACROSS_ARITHMETIC = 0.05, 0.2

_encoder_of: Callable[..., EncoderFiles] = functools.cache(encoder_of)  # it hashes the weights
_warn_once: Callable[..., None] = functools.cache(log.warning)


def misreading(
    bag: Path,
    slide: Path,
    child: Child,
    encoder: EncoderFiles | PathLike | None = None,
    mask: Path | None = None,
) -> str | None:
    """A phrase that follows "was made" if the bag's release misread the slide, and else None.

    Raises `InputError` if this release refuses the slide.

    Args:
        encoder: The bag's encoder, or where it is. By default it is found by its recorded name.
        mask: The one that the bag was made with.
    """
    details = identity.recorded(bag)
    if "slide_sha256" not in details or details.get("written_by") != _RELEASE:
        return None
    # A bag that passes is noted outside its folder, which may be read-only, and is never changed.
    key = __version__, details["slide_sha256"], identity.stamp(slide), stamp(bag), bool(mask)
    passed = cache_folder() / "rechecked" / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    with contextlib.suppress(OSError):
        if passed.exists():
            return None
    found = call_on_slide(child, slide, _inspect, bag, mask)
    if isinstance(found, Grid) and (made := read_header(bag).origin.extraction):
        # float32 lies close to a GPU's float16, and int8 may not.
        precision = slides.FAST if details.get("arithmetic") == "int8" else slides.EXACT
        try:
            files = encoder if isinstance(encoder, EncoderFiles) else _encoder_of(made, encoder)
            child.call(functools.partial(_load, files, precision, made.tile_px), silent, math.inf)
        except (InputError, ChildLostError):
            message = "%s: some bags of release %s cannot be checked without their encoder, %s."
            _warn_once(message, bag.parent, _RELEASE, made.encoder)
            return None
        found = call_on_slide(child, slide, _compare_features, bag, made, found, files, precision)
    if found:
        return f"by release {_RELEASE}, which {found}"
    with contextlib.suppress(OSError):
        passed.parent.mkdir(parents=True, exist_ok=True)
        passed.touch()
    return None


def _inspect(slide: Slide, path: Path, mask: Path | None) -> str | Grid | None:
    """The bag's fault, or None if it has none, or its grid if only its features can tell."""
    details, bag = read_header(path).details, read_bag(path)
    made, coords = bag.extraction, bag.coords
    if made is None or coords is None:
        return None
    width, height = details["slide_size_level0"]
    if (width, height) != (slide.width, slide.height):
        return (
            f"read only a preview or a part of {slide.path}"
            f" ({width} x {height} pixels of {slide.width} x {slide.height})"
        )
    across, down = details["slide_mpp"]
    size = PixelSize(across, down, details["slide_mpp_source"])
    grid = Grid.over(slide, size, made.tile_px * made.mpp)
    if mask and _strays_from_mask(coords, mask, slide, size, grid):
        return f"took the background of {mask} for its marked part"
    middle = grid.tile(*coords[len(coords) // 2].tolist())
    return None if _is_read_by_its_tags(slide, middle) else grid


def _load(files: EncoderFiles, precision: str, tile_px: int, progress: Progress) -> None:
    """A call of its own, since a large model takes longer to load than a reader may be silent."""
    kept_encoder(files, precision, tile_px)


def _compare_features(
    slide: Slide, path: Path, made: Extraction, grid: Grid, files: EncoderFiles, precision: str
) -> str | None:
    bag, loaded = read_bag(path), kept_encoder(files, precision, made.tile_px)
    coords = np.asarray(bag.coords)
    rows = np.unique(np.linspace(0, len(coords) - 1, _TILES + 2)[1:-1].astype(np.intp))
    features, read = encode_again(slide.path, made, loaded, grid, coords, coords[rows])
    is_same = loaded.arithmetic == "int8" or precision == slides.EXACT
    allowed = np.linalg.norm(features) * (
        _MAX_DISTANCE if is_same else _MAX_DISTANCE_ACROSS_ARITHMETIC
    )
    if np.linalg.norm(features - bag.features[rows[read]]) <= allowed:
        return None
    return f"read {slide.path} in wrong colours, a blurred focal plane or another scene"


def _strays_from_mask(
    coords: np.ndarray, mask: Path, slide: Slide, size: PixelSize, grid: Grid
) -> bool:
    """Whether some tile lies wholly outside all that the mask marks."""
    wanted, unwanted, _ = read_mask(mask, slide, overview_size(slide, size))
    marked = np.any([np.asarray(image) > 0 for image in (wanted, unwanted) if image], axis=0)
    columns, rows = (coords // (grid.tile_width, grid.tile_height)).T
    return not grid.shares(marked)[rows, columns].all()


def _is_read_by_its_tags(slide: Slide, tile: Box) -> bool:
    """Whether OpenSlide, which trusts a file's tags, shows the same. Then so did any release."""
    source = slide.source
    if source.reader in ("openslide", "picture"):
        return True
    try:
        peer = open_vendor(slide.path, slide.store)
    except openslide.OpenSlideError:
        return False
    stored_levels = sum(level.reduction == 1 for level in source.levels)
    if source.remarks or peer.size != source.size or len(peer.levels) > stored_levels:
        return False  # a focal plane was chosen, or a level was found to be spoilt
    box = Box(tile.x + tile.width // 2, tile.y + tile.height // 2, _PROBE_PX, _PROBE_PX)
    ours, theirs = (each.levels[0].read(box).pixels.astype(int) for each in (source, peer))
    return bool(np.abs(ours - theirs).mean() <= _MAX_PIXEL_DIFFERENCE)
