"""Aperio, OME and plain TIFF slides."""

import contextlib
import html
import io
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, Jpeg2KImagePlugin, JpegImagePlugin, PngImagePlugin, WebPImagePlugin
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffPage

from histonote.slides.formats import source
from histonote.slides.formats.source import (
    RECOPY,
    Box,
    Level,
    Pixels,
    Source,
    Store,
    check_sizes,
    chunk_box,
    chunked_levels,
    on_white,
    parse_tiff,
    positive,
    size_pair,
)
from histonote.slides.scale import is_plausible
from histonote.slides.status import SlideError, SlideStatus

_ROWS, _SAMPLED_CHUNKS = 64, 24
_COLOURS = ("MINISWHITE", "MINISBLACK", "RGB", "PALETTE", "YCBCR")
# Cameras put 10, 12 or 14 bits into 16, and floating point runs to 1 or to one of the others.
_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1)
_OVERSHOOT = 1.1  # of a correction for shading

_CODEC_HEADERS: dict[int, Callable[[io.BytesIO], Image.Image]] = {
    COMPRESSION.JPEG: JpegImagePlugin.JpegImageFile,
    COMPRESSION.PNG: PngImagePlugin.PngImageFile,
    COMPRESSION.WEBP: WebPImagePlugin.WebPImageFile,
    **dict.fromkeys((33003, 33004, 33005, 34712), Jpeg2KImagePlugin.Jpeg2KImageFile),
}


class TiffImage:
    """One level: a page, or a page for each of red, green and blue."""

    def __init__(
        self,
        path: Path,
        pages: Sequence[TiffPage],
        read: Callable[[int, int], bytes],
        white: int | None = None,
        *,
        gaps_are_holes: bool = False,
    ) -> None:
        """`white` is its value, if known. A gap is a tile of no bytes, and else means glass."""
        self._page = page = pages[0]
        _check_supported(page)
        self._read, self._gaps_are_holes = read, gaps_are_holes
        self.size = page.imagewidth, page.imagelength
        self._is_raw = not page.is_tiled and all(each.is_final for each in pages)
        rows = _ROWS if self._is_raw else page.tilelength or page.rowsperstrip
        self._chunk = page.tilewidth or page.imagewidth, rows
        check_sizes(
            path, self.size, self._chunk, len(pages) * page.samplesperpixel * page.bitspersample
        )
        self._count = -(-self.size[0] // self._chunk[0]) * -(-self.size[1] // rows)
        self._planes = [(each, plane) for each in pages for plane in range(each.shaped[0])]
        self._decoders = {each.offset: each.decode for each in pages}
        # The chunks that compress worst show the most detail.
        lengths = np.array(page.databytecounts[: self._count])
        self._busiest = [0] if self._is_raw else np.argsort(-lengths, kind="stable")[:3].tolist()
        self.busiest = chunk_box(self._busiest[0], self.size, self._chunk)
        self.white = white or self._find_white()
        self._jpeg_header = self._working_jpeg_header()

    def levels(self, full_size: tuple[int, int], store: Store) -> list[Level]:
        reductions = source.REDUCTIONS if self._jpeg_header else (1,)
        return chunked_levels(self.size, full_size, self._chunk, self._decode, reductions, store)

    @property
    def probe(self) -> Box | None:
        """None where OpenSlide is known to give wrong pixels, or cannot read the page."""
        page, index = self._page, self._busiest[0]
        if not page.is_tiled or page.bitspersample != 8:
            return None
        if page.tags.valueof("Orientation", 1) != 1:  # it would turn each tile in its place
            return None
        if page.photometric == PHOTOMETRIC.RGB and source.is_jfif(self._stored(page, index)):
            return None
        return self.busiest

    def _working_jpeg_header(self) -> bytes | None:
        page = self._page
        if page.compression != COMPRESSION.JPEG or len(self._planes) > 1 or self.white != 255:
            return None
        start = source.header(page.jpegtables, page.photometric == PHOTOMETRIC.RGB)
        tried = (source.decode(start, self._stored(page, i), self._chunk, 8) for i in self._busiest)
        return start if page.samplesperpixel == 3 and any(x is not None for x in tried) else None

    def _find_white(self) -> int:
        """A brightfield image is bright somewhere. A few hot pixels may be brighter still."""
        if self._page.bitspersample <= 8:
            return (1 << self._page.bitspersample) - 1
        spread = np.random.default_rng(0).integers(self._count, size=_SAMPLED_CHUNKS).tolist()
        chunks = map(self._samples, {*self._busiest, self._count // 2, *spread})
        samples = (chunk[::3, ::3, :3] for chunk in chunks if chunk is not None)
        peak = max((np.nanpercentile(each, 99.5) for each in samples), default=0)
        most = 2**15 - 1 if self._page.dtype == np.int16 else 2**16 - 1
        return next((white for white in _WHITES if peak <= white * _OVERSHOOT), most)

    def _stored(self, page: TiffPage, index: int) -> bytes:
        return self._read(page.dataoffsets[index], page.databytecounts[index])

    def _decode(self, index: int, reduction: int) -> Pixels | None:
        page = self._page
        if not self._is_raw and page.databytecounts[index : index + 1] == (0,):
            shape = self._chunk[1] // reduction, self._chunk[0] // reduction, 3
            return None if self._gaps_are_holes else np.broadcast_to(np.uint8(255), shape)
        if self._jpeg_header:
            return source.decode(
                self._jpeg_header, self._stored(page, index), self._chunk, reduction
            )
        samples = self._samples(index)
        if samples is None or (
            samples.dtype == np.uint8 and (samples.shape[2], self.white) == (3, 255)
        ):
            return samples
        pixels = np.empty((*samples.shape[:2], 3), np.uint8)
        for top in range(0, len(pixels), _ROWS):  # the conversion makes several copies
            pixels[top : top + _ROWS] = _as_rgb(samples[top : top + _ROWS], page, self.white)
        return pixels

    def _samples(self, index: int) -> NDArray[Any] | None:
        """(rows, columns, samples), as the file holds them."""
        read = self._raw_rows if self._is_raw else self._segment
        try:
            planes = [read(page, plane, index) for page, plane in self._planes]
            samples = planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)
        except (RuntimeError, ValueError, IndexError):  # every codec's error is a RuntimeError
            return None
        return _from_ycbcr(samples) if _is_plain_ycbcr(self._page) else samples

    def _segment(self, page: TiffPage, plane: int, index: int) -> NDArray[Any]:
        index += plane * self._count
        data = self._stored(page, index)
        _check_coded_size(data, page.compression, self._chunk)
        segment = self._decoders[page.offset](data, index, jpegtables=page.jpegtables)[0]
        if segment is None:
            raise ValueError("no data")
        if page.compression == COMPRESSION.APERIO_JP2000_YCBC and not _is_subsampled(data):
            return _from_ycbcr(segment[0])
        return np.asarray(segment[0])

    def _raw_rows(self, page: TiffPage, plane: int, index: int) -> NDArray[Any]:
        """An uncompressed image is often one strip, which must not be read whole."""
        (width, height), samples = self.size, page.shaped[-1]
        dtype = np.dtype(page.dtype).newbyteorder(page.parent.byteorder)
        row_bytes, top = width * samples * dtype.itemsize, index * _ROWS
        start = page.dataoffsets[0] + (plane * height + top) * row_bytes
        data = self._read(start, min(_ROWS, height - top) * row_bytes)
        return np.frombuffer(data, dtype).reshape(-1, width, samples)


def holds_its_pixels(page: TiffPage) -> bool:
    """Whether the file has as many rows, strips or tiles as the size that the page claims."""
    if not page.is_tiled and page.is_final:
        return page.dataoffsets[0] + page.nbytes <= page.parent.filehandle.size
    return min(len(page.dataoffsets), len(page.databytecounts)) >= math.prod(page.chunked)


def _check_coded_size(data: bytes, compression: int, chunk: tuple[int, int]) -> None:
    """An image codec decodes to the size that its own header claims, whatever the tile's."""
    if parse := _CODEC_HEADERS.get(compression):
        with contextlib.suppress(OSError, SyntaxError):  # such as 12 bits, which the codec may read
            if math.prod(parse(io.BytesIO(data)).size) > math.prod(chunk):
                raise ValueError("it is larger than its place")


def _check_supported(page: TiffPage) -> None:
    if page.compression not in TIFF.DECOMPRESSORS:
        raise NotImplementedError(f"compression {_name(page.compression)}")
    if page.dtype is None or page.dtype.kind not in "ubif":
        raise NotImplementedError(f"pixels of type {page.dtype}")
    if _name(page.photometric) not in _COLOURS or (
        _is_plain_ycbcr(page) and (page.subsampling, page.bitspersample) != ((1, 1), 8)
    ):
        raise NotImplementedError(f"colour space {_name(page.photometric)}")
    if page.photometric == PHOTOMETRIC.PALETTE and (
        page.dtype.kind not in "ub" or page.colormap is None or page.colormap.shape[:-1] != (3,)
    ):
        raise NotImplementedError("a palette that does not fit its pixels")
    if page.samplesperpixel > 4 or page.imagedepth > 1:
        raise NotImplementedError("more than four channels, or depth")


def _name(code: int) -> str:
    return getattr(code, "name", str(code))


def _is_plain_ycbcr(page: TiffPage) -> bool:
    """An image codec, such as JPEG, gives RGB of its own accord."""
    return page.photometric == PHOTOMETRIC.YCBCR and page.compression not in TIFF.IMAGE_COMPRESSIONS


def _from_ycbcr(samples: NDArray[Any]) -> Pixels:
    image = Image.frombytes("YCbCr", samples.shape[1::-1], samples.tobytes())
    return np.asarray(image.convert("RGB"))


def _is_subsampled(codestream: bytes) -> bool:
    """Whether the second JPEG 2000 component is narrower, in which case the codec gives RGB."""
    return codestream[codestream.find(b"\xff\x4f\xff\x51") + 46] > 1  # XRsiz, in the SIZ marker


def _as_rgb(samples: NDArray[Any], page: TiffPage, white: int) -> Pixels:
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        shift = 8 if page.colormap.max() > 255 else 0  # some writers use only the low byte
        return np.asarray(page.colormap.T >> shift, np.uint8).take(samples[..., 0], 0, mode="clip")
    scaled = samples if white == 255 else np.nan_to_num(samples * np.float32(255 / white) + 0.5)
    values: NDArray[np.uint8] = scaled.clip(0, 255).astype(np.uint8)
    if values.shape[2] < 3:
        grey = ~values if page.photometric == PHOTOMETRIC.MINISWHITE else values
        return grey[..., :1].repeat(3, axis=2)
    if values.shape[2] == 3 or page.extrasamples == (EXTRASAMPLE.UNSPECIFIED,):
        return values[..., :3]
    mode = "RGBa" if page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,) else "RGBA"
    return on_white(Image.frombytes(mode, values.shape[1::-1], values.tobytes()).convert("RGBA"))


_MICROMETRES = {
    **{"nm": 1e-3, "um": 1, "\u00b5m": 1, "\u03bcm": 1, "mm": 1e3, "cm": 1e4, "m": 1e6},
    **{"\u00c5": 1e-4, "in": 25400},
    **{"micron": 1, "microns": 1, "\\u00B5m": 1, "inch": 25400},  # ImageJ's spellings
}
_TAG_UNITS = {2: 25400.0, 3: 1e4, 4: 1e3, 5: 1.0}  # inch, cm, and tifffile's mm and um
_FLUORESCENCE = re.compile(r'<(?:\w+:)?Channel\b[^<>]*\b(?:Fluor="[^"]|EmissionWavelength=|DAPI)')
_MIN_COMPARED_PX, _DETAILED = 4, 15  # the latter is a standard deviation, in levels of green
_PHOTOGRAPH = re.compile(r"^(?:label|macro)\b", re.IGNORECASE | re.MULTILINE)

_Planes = Sequence[TiffPage]
"""One page, or a page for each of red, green and blue."""


def open_tiff(path: Path, store: Store) -> Source:
    """Raises `NotImplementedError` for pixels of a kind that only OpenSlide might read."""
    tiff = parse_tiff(path)
    store.on_close(tiff.close)
    pages = [page.aspage() for page in tiff.pages]
    description = pages[0].description
    scans = [page for page in pages if not _PHOTOGRAPH.search(page.description)] or pages
    # A photograph of the whole glass can have more pixels than a small scan, but has no tiles.
    base = max(scans, key=lambda page: (page.is_tiled and not page.is_reduced, _area(page)))
    twins = [page for page in scans if page.shape == base.shape]
    is_ome, is_aperio = tiff.is_ome, description.startswith("Aperio")
    if is_ome and _FLUORESCENCE.search(description) and base.samplesperpixel == 1:
        cause = "is a fluorescence image, not a colour H&E image"
        raise SlideError(path, cause, "give the brightfield scan", SlideStatus.NOT_COLOUR)

    # OME-TIFF and ImageJ may keep red, green and blue in a page each.
    split = len(twins) == 3 and base.samplesperpixel == 1
    planes = twins if split else [base]
    below = zip(*([each.aspage() for each in page.pages or ()] for page in planes), strict=False)
    beside = [(page,) for page in scans if page.is_tiled and (page.is_reduced or is_aperio)]
    full, levels = _pyramid(path, planes, [*below, *([] if split else beside)], is_aperio, store)
    others = 0 if split else len(twins) - 1
    others += sum(page.is_tiled and bool(page.subifds) for page in scans if page not in twins)
    return Source(
        "tiff",
        full.size,
        levels,
        _recorded_mpp(description, base),
        _field(r'\|\s*AppMag\s*=|NominalMagnification="', description),
        probe=None if is_ome else full.probe,
        remarks=(f"it holds {others + 1} images, of which one is read",) if others else (),
    )


def _pyramid(
    path: Path, planes: _Planes, candidates: Sequence[_Planes], is_aperio: bool, store: Store
) -> tuple[TiffImage, list[Level]]:
    """Level 0, and its levels with those of the `candidates` that are sound levels of it."""
    base, read = planes[0], store.reader(path)
    if not all(map(holds_its_pixels, planes)):
        cause = f"the file is damaged: it claims {base.imagewidth} x {base.imagelength} pixels"
        raise SlideError(path, f"{cause}, and holds fewer", RECOPY)
    full = TiffImage(path, planes, read)
    levels = full.levels(full.size, store)
    for pages in candidates:
        if _is_level(pages[0], base) and all(map(holds_its_pixels, pages)):
            image = TiffImage(path, pages, read, full.white, gaps_are_holes=is_aperio)
            smaller = image.levels(full.size, store)
            levels += [] if _is_blank(smaller[0], levels[0], full.busiest) else smaller
    return full, levels


def _area(page: TiffPage) -> int:
    return page.imagewidth * page.imagelength


def _is_level(page: TiffPage, base: TiffPage) -> bool:
    """Whether the page is smaller than `base`, and of its shape but for rounding."""
    if not 0 < _area(page) < _area(base) or page.samplesperpixel != base.samplesperpixel:
        return False
    aspect = base.imagelength / base.imagewidth
    return abs(page.imagewidth * aspect - page.imagelength) <= 2 * max(1, aspect)


def _is_blank(level: Level, full: Level, detailed: Box) -> bool:
    """Whether a converter left the level empty: it is flat where level 0 shows something."""
    box = detailed.scaled(1 / level.downsample[0], 1 / level.downsample[1])
    if min(box[2:]) < _MIN_COMPARED_PX or _contrast(level, box) > 0:
        return False
    return _contrast(full, detailed) > _DETAILED


def _contrast(level: Level, box: Box) -> float:
    return float(level.read(box).pixels[..., 1].std())


def _field(name: str, description: str) -> float | None:
    found = re.search(rf"(?:{name})\s*(\d*[.,]?\d+(?:[eE][-+]?\d+)?)", description)
    return positive(found[1]) if found else None


def _recorded_mpp(description: str, page: TiffPage) -> tuple[float, float] | None:
    """The first record that is plausible, or else the first."""
    aperio = size_pair(_field(r"\|\s*MPP\s*=", description), None)
    records = [*filter(None, (_ome_mpp(description, page), aperio, _tag_mpp(description, page)))]
    return max(records, key=lambda mpp: is_plausible(*mpp), default=None)


def _ome_mpp(xml: str, page: TiffPage) -> tuple[float, float] | None:
    """The XML describes every image of the file, the label and the overview too."""
    for element in re.findall(r"<(?:\w+:)?Pixels\b[^<>]*>", xml):
        values = {name: value for name, _, value in re.findall(r"\b(\w+)=([\"'])(.*?)\2", element)}
        if values.get("SizeX") == str(page.imagewidth):
            x, y = (
                (positive(values.get(name)) or 0)
                * _MICROMETRES.get(html.unescape(values.get(f"{name}Unit", "um")), 0)
                for name in ("PhysicalSizeX", "PhysicalSizeY")
            )
            return size_pair(x, y)
    return None


def _tag_mpp(description: str, page: TiffPage) -> tuple[float, float] | None:
    if "XResolution" not in page.tags:
        return None
    named = re.search(r"^unit=(\S+)", description, re.MULTILINE)  # ImageJ's, with no unit tag
    unit = _MICROMETRES.get(named[1]) if named else _TAG_UNITS.get(page.resolutionunit)
    x, y = (unit and dots and unit / dots for dots in map(positive, page.resolution))
    return size_pair(x, y)
