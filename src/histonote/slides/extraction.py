"""`extract`: a batch of slides becomes a folder of bags and `status.csv`."""

import functools
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from histonote.bag import Extraction, write_bag
from histonote.errors import Failures, InputError, check_choice, checked_settings, unreadable
from histonote.files import PathLike, Paths, file_id, prepare_folder
from histonote.progress import Progress, silent
from histonote.slides import defaults
from histonote.slides.encoders import ENCODERS
from histonote.slides.encoding import Encoded, encode_slide
from histonote.slides.reader import SLIDE_SUFFIXES, find_slides
from histonote.slides.scale import check_given_mpp
from histonote.slides.status import SlideError, SlideResult, Status, write_status
from histonote.tables import id_key

log = logging.getLogger(__name__)

_STATUS_INTERVAL_S = 30


@dataclass(frozen=True)
class Extracted:
    folder: Path
    slides: tuple[SlideResult, ...]
    """One for each input, in order."""
    failures: tuple[InputError, ...]


def extract(
    slides: Paths,
    output: PathLike,
    *,
    encoder: str = defaults.ENCODER,
    mpp: float = defaults.MPP,
    tile_px: int = defaults.TILE_PX,
    slide_mpp: float | None = None,
    precision: str = defaults.PRECISION,
    stain: str = "none",
    encoder_sha256: str | None = None,
    progress: Progress = silent,
) -> Extracted:
    """Write `<slide id>.h5` for each slide, and `status.csv`. A bad slide costs only itself.

    Args:
        slides: Slide files, or folders to search.
        output: The folder for the bags.
        encoder: The name of the frozen encoder.
        mpp: Micrometres per pixel of the tiles that the encoder sees.
        tile_px: Their side in pixels.
        slide_mpp: The level-0 pixel size of those slides that record no plausible one.
        precision: "exact" is float32.
    """
    settings = _settings(
        encoder=encoder, mpp=mpp, tile_px=tile_px, precision=precision, stain=stain
    )
    check_given_mpp(slide_mpp)
    paths, folder = find_slides(slides), Path(output)
    prepare_folder(folder)
    write_status(folder, [])
    encode = functools.partial(
        encode_slide,
        settings=settings,
        encoder=ENCODERS[encoder](),
        slide_mpp=slide_mpp,
        progress=progress,
    )

    results: list[SlideResult] = []
    owners: dict[str, Path] = {}
    failures, saved_at = Failures(), time.monotonic()
    try:
        progress("slides", 0, len(paths))
        for path in paths:
            results.append(_extract_one(path, folder, encode, owners, failures))
            progress("slides", len(results), len(paths))
            if time.monotonic() - saved_at > _STATUS_INTERVAL_S:
                write_status(folder, results)
                saved_at = time.monotonic()
    finally:
        write_status(folder, results)
    return Extracted(folder, tuple(results), tuple(failures))


def _settings(**values: str | float) -> Extraction:
    settings = checked_settings(Extraction, values, "extract")
    check_choice("encoder", settings.encoder, ENCODERS)
    check_choice("precision", settings.precision, defaults.PRECISIONS)
    return settings


def _extract_one(
    path: Path,
    folder: Path,
    encode: Callable[[Path], Encoded],
    owners: dict[str, Path],
    failures: Failures,
) -> SlideResult:
    """`owners` holds the slide behind each bag that this run has written."""
    slide_id = file_id(path, SLIDE_SUFFIXES)
    target = folder / f"{slide_id}.h5"
    try:
        if owner := owners.get(id_key(slide_id)):
            raise InputError(path, f"has the same slide id as {owner}", "rename one of them")
        encoded = encode(path)
        write_bag(target, encoded.bag, encoded.details)
    except (InputError, OSError) as caught:
        error = caught if isinstance(caught, InputError) else unreadable(path, caught)
        failures.add(error)
        message = str(error)
        if id_key(slide_id) not in owners and target.is_file():
            log.warning("%s: this bag is from an earlier run, and is left as it was.", target)
            message += " The bag of an earlier run is left as it was."
        status = error.status if isinstance(error, SlideError) else Status.ERROR
        return SlideResult(slide_id, status, 0, message, None)
    owners[id_key(slide_id)] = path
    message = f"{path}: {'; '.join(encoded.remarks)}." if encoded.remarks else ""
    if message:
        log.warning("%s", message)
    return SlideResult(slide_id, encoded.status, len(encoded.bag.features), message, target)
