"""Decoding one level of a TIFF to 8-bit RGB, whatever its codec, layout and type of sample."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffPage

from histonote.slides.formats import jpeg
from histonote.slides.formats.source import (
    Box,
    Level,
    Pixels,
    Store,
    check_sizes,
    chunk_box,
    chunk_count,
    chunked_levels,
    on_white,
)

_ROWS, _SAMPLED_CHUNKS = 64, 24
_COLOURS = ("MINISWHITE", "MINISBLACK", "RGB", "PALETTE", "YCBCR")
# Cameras put 10, 12 or 14 bits into 16, and floating point runs to 1 or to one of the others.
_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1)
_OVERSHOOT = 1.1  # of a correction for shading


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
        """`white` is the value of white, if known. A gap, a chunk of no bytes, is usually glass."""
        self._page = page = pages[0]
        _check_supported(page)
        self._read, self._gaps_are_holes = read, gaps_are_holes
        self.size = page.imagewidth, page.imagelength
        self._is_raw = not page.is_tiled and all(each.is_final for each in pages)
        rows = _ROWS if self._is_raw else page.tilelength or page.rowsperstrip
        self._chunk = page.tilewidth or page.imagewidth, rows
        check_sizes(path, self.size, self._chunk)
        self._count = chunk_count(self.size, self._chunk)
        self._planes = [(each, plane) for each in pages for plane in range(each.shaped[0])]
        self._decoders = {each.offset: each.decode for each in pages}
        # The chunks that compress worst show the most detail.
        lengths = np.array(page.databytecounts[: self._count])
        self._detailed = [0] if self._is_raw else np.argsort(-lengths, kind="stable")[:3].tolist()
        self.most_detailed = chunk_box(self._detailed[0], self.size, self._chunk)
        self.white = white or self._find_white()
        self._jpeg_header = self._working_jpeg_header()

    def levels(self, full_size: tuple[int, int], store: Store) -> list[Level]:
        reductions = jpeg.REDUCTIONS if self._jpeg_header else (1,)
        return chunked_levels(self.size, full_size, self._chunk, self._decode, reductions, store)

    @property
    def probe(self) -> Box | None:
        """The part to compare with OpenSlide, or None if that cannot read the page correctly."""
        page, index = self._page, self._detailed[0]
        if not page.is_tiled or page.bitspersample != 8:
            return None
        if page.tags.valueof("Orientation", 1) != 1:  # it would turn each tile in its place
            return None
        if page.photometric == PHOTOMETRIC.RGB and jpeg.is_jfif(self._stored(page, index)):
            return None
        return self.most_detailed

    def _working_jpeg_header(self) -> bytes | None:
        page = self._page
        if page.compression != COMPRESSION.JPEG or len(self._planes) > 1 or self.white != 255:
            return None
        start = jpeg.header(page.jpegtables, page.photometric == PHOTOMETRIC.RGB)
        tried = (jpeg.decode(start, self._stored(page, i), self._chunk, 8) for i in self._detailed)
        return start if page.samplesperpixel == 3 and any(x is not None for x in tried) else None

    def _find_white(self) -> int:
        """Find the value of white from the bright parts of the image, ignoring hot pixels."""
        if self._page.bitspersample <= 8:
            return (1 << self._page.bitspersample) - 1
        spread = np.random.default_rng(0).integers(self._count, size=_SAMPLED_CHUNKS).tolist()
        chunks = map(self._samples, {*self._detailed, self._count // 2, *spread})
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
            return jpeg.decode(self._jpeg_header, self._stored(page, index), self._chunk, reduction)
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
        """Return a chunk as (rows, columns, samples), in the file's own type."""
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
    """Whether we must convert YCbCr. An image codec, such as JPEG, does so itself."""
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
