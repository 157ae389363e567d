"""Decoding one level of a TIFF to 8-bit RGB, whatever its codec, layout and type of sample."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffPage

from histonote.slides.formats import jpeg
from histonote.slides.formats.colour import from_ycbcr, holds_ycbcr
from histonote.slides.formats.pyramid import StoredImage, trial_chunks
from histonote.slides.formats.source import (
    Pixels,
    Store,
    check_sizes,
    chunk_count,
    on_white,
    unscanned,
)

_ROWS = 64
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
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
        self._decoders = {each.offset: _segment_decoder(each) for each in pages}
        self._trials = trial_chunks(
            [1] * self._count if self._is_raw else page.databytecounts[: self._count]
        )
        self.white = white or self._find_white()
        is_8_bit_colour = self.white == 255 and len(pages) * page.samplesperpixel == 3
        self._jpeg, self._is_ycbcr = None, False
        if is_8_bit_colour and page.compression == COMPRESSION.JPEG and len(self._planes) == 1:
            stored, is_rgb = (
                functools.partial(self._stored, page),
                page.photometric == PHOTOMETRIC.RGB,
            )
            self._jpeg = jpeg.decoder(stored, self._chunk, self._trials, page.jpegtables, is_rgb)
        if is_8_bit_colour and not self._jpeg and (declared := _declares_ycbcr(page)) is not None:
            self._is_ycbcr = holds_ycbcr(map(self._samples, self._trials), declared)

    def stored_image(self, store: Store, is_level: bool = False) -> StoredImage:
        reductions = jpeg.REDUCTIONS if self._jpeg else (1,)
        return StoredImage(
            self.size, self._chunk, self._decode, reductions, self._trials, store, is_level
        )

    def _find_white(self) -> int:
        """Find the value of white from the bright parts of the image, ignoring hot pixels."""
        if self._page.bitspersample <= 8:
            return (1 << self._page.bitspersample) - 1
        chunks = map(self._samples, {*self._trials, *trial_chunks([1] * self._count)})
        samples = (chunk[::3, ::3, :3] for chunk in chunks if chunk is not None)
        peak = max((np.nanpercentile(each, 99.5) for each in samples), default=0)
        most = 2**15 - 1 if self._page.dtype == np.int16 else 2**16 - 1
        return next((white for white in _WHITES if peak <= white * _OVERSHOOT), most)

    def _stored(self, page: TiffPage, index: int) -> bytes:
        return self._read(page.dataoffsets[index], page.databytecounts[index])

    def _decode(self, index: int, reduction: int) -> Pixels | None:
        page = self._page
        if not self._is_raw and page.databytecounts[index : index + 1] == (0,):
            return None if self._gaps_are_holes else unscanned(self._chunk, reduction)
        if self._jpeg:
            return self._jpeg(index, reduction)
        samples = self._samples(index)
        if samples is not None and self._is_ycbcr:
            return from_ycbcr(samples)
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
            return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)
        except (RuntimeError, ValueError, IndexError):  # every codec's error is a RuntimeError
            return None

    def _segment(self, page: TiffPage, plane: int, index: int) -> NDArray[Any]:
        index += plane * self._count
        data = self._stored(page, index)
        segment = self._decoders[page.offset](data, index, jpegtables=page.jpegtables)[0]
        if segment is None:
            raise ValueError("no data")
        return np.asarray(segment[0])

    def _raw_rows(self, page: TiffPage, plane: int, index: int) -> NDArray[Any]:
        """An uncompressed image is often one strip, which must not be read whole."""
        (width, height), samples = self.size, page.shaped[-1]
        dtype = np.dtype(page.dtype).newbyteorder(page.parent.byteorder)
        row_bytes, top = width * samples * dtype.itemsize, index * _ROWS
        start = page.dataoffsets[0] + (plane * height + top) * row_bytes
        data = self._read(start, min(_ROWS, height - top) * row_bytes)
        return np.frombuffer(data, dtype).reshape(-1, width, samples)


def _segment_decoder(page: TiffPage) -> Callable[..., Any]:
    is_colour_jpeg = page.compression in _JPEG and page.shaped[0] == 1
    if page.photometric == PHOTOMETRIC.YCBCR and not (is_colour_jpeg or _is_plain_ycbcr(page)):
        # tifffile would refuse it as subsampled. But JPEG 2000 is upsampled by its codec, and
        # Bio-Formats gives this tag to a grey JPEG for each of red, green and blue.
        page = copy.copy(page)
        page.photometric = PHOTOMETRIC.RGB
    return page.decode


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
    """Whether the page holds YCbCr that no image codec, such as JPEG, will convert or upsample."""
    return page.photometric == PHOTOMETRIC.YCBCR and page.compression not in TIFF.IMAGE_COMPRESSIONS


def _declares_ycbcr(page: TiffPage) -> bool | None:
    """Whether the tags suggest that decoded chunks hold YCbCr. None if they are surely RGB."""
    if page.compression == COMPRESSION.APERIO_JP2000_YCBC:
        return bool(page.parent.is_svs)
    if page.compression == COMPRESSION.JPEG_2000_LOSSY:
        return not page.software.startswith("OME Bio-Formats")  # the other writer is libvips
    if page.compression in (COMPRESSION.JPEG2000, COMPRESSION.APERIO_JP2000_RGB):
        return page.photometric == PHOTOMETRIC.YCBCR
    return _is_plain_ycbcr(page) if page.photometric == PHOTOMETRIC.YCBCR else None


def palette_of(page: TiffPage) -> Pixels:
    """Return a page's palette as (entries, 3). Some writers use only the low byte of each value."""
    colours = np.asarray(page.colormap)
    return np.asarray(colours.T >> (8 if colours.max() > 255 else 0), np.uint8)


def _as_rgb(samples: NDArray[Any], page: TiffPage, white: int) -> Pixels:
    if page.photometric == PHOTOMETRIC.PALETTE:
        return palette_of(page).take(samples[..., 0], 0, mode="clip")
    scaled = samples if white == 255 else np.nan_to_num(samples * np.float32(255 / white) + 0.5)
    values: NDArray[np.uint8] = scaled.clip(0, 255).astype(np.uint8)
    if values.shape[2] < 3:
        grey = ~values if page.photometric == PHOTOMETRIC.MINISWHITE else values
        return grey[..., :1].repeat(3, axis=2)
    if values.shape[2] == 3 or page.extrasamples == (EXTRASAMPLE.UNSPECIFIED,):
        return values[..., :3]
    mode = "RGBa" if page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,) else "RGBA"
    return on_white(Image.frombytes(mode, values.shape[1::-1], values.tobytes()).convert("RGBA"))
