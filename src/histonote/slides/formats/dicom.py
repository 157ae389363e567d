"""DICOM: a slide is a series, whose files lie in one folder and hold a level or photograph each."""

import contextlib
import functools
import os
import struct
import warnings
from pathlib import Path
from typing import BinaryIO, NamedTuple

from histonote.slides.formats import jpeg
from histonote.slides.formats.damage import truncated
from histonote.slides.formats.source import (
    MAX_WHOLE_PIXELS,
    Decode,
    Level,
    Source,
    Store,
    chunk_box,
    chunk_count,
    chunked_levels,
    positive,
    size_pair,
)

_BASELINE_JPEG = "1.2.840.10008.1.2.4.50"
_PIXEL_DATA, _ITEM, _END = b"\xe0\x7f\x10\x00", b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
_UNDEFINED_LENGTH = 0xFFFFFFFF


class Instance(NamedTuple):
    path: Path
    series: str
    size: tuple[int, int]
    """(0, 0) for a photograph, or an image that is no slide."""
    frame: tuple[int, int]
    mpp: tuple[float, float] | None
    is_plain_jpeg: bool
    """One JPEG frame for each place of the grid, in rows: what is read here."""
    holds_rgb: bool
    pixels_at: int


def is_dicom(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(132)[128:] == b"DICM"
    return False


def series_in(folder: Path) -> dict[Path, list[Instance]]:
    """For each DICOM file of the folder, the files of its series, the largest level first."""
    series: dict[str, list[Instance]] = {}
    with contextlib.suppress(OSError):  # a folder that cannot be listed shows no series
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.is_file() and not entry.name.startswith("."):
                status = entry.stat()
                if found := _instance(
                    entry.path, status.st_ino, status.st_ctime_ns, status.st_size
                ):
                    series.setdefault(found.series, []).append(found)
    for members in series.values():
        members.sort(key=lambda member: -member.size[0])
    return {member.path: members for members in series.values() for member in members}


@functools.lru_cache(maxsize=100_000)
def _instance(name: str, *_version: int) -> Instance | None:
    """None if it has no sound header. Each slide of a folder asks about all its files."""
    import pydicom

    path = Path(name)
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            header = pydicom.dcmread(file, stop_before_pixels=True)
            series, pixels_at = str(header.SeriesInstanceUID), file.tell()
            if "VOLUME" not in header.get("ImageType", ()):
                return Instance(path, series, (0, 0), (0, 0), None, False, False, pixels_at)
            size = header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows
            frame = header.Columns, header.Rows
            is_plain_jpeg = (
                header.file_meta.TransferSyntaxUID == _BASELINE_JPEG
                and header.get("DimensionOrganizationType") == "TILED_FULL"
                and header.get("NumberOfFrames", 1) == chunk_count(size, frame)
                and frame[0] * frame[1] <= MAX_WHOLE_PIXELS
            )
            shared = header.get("SharedFunctionalGroupsSequence") or [{}]
            measures = shared[0].get("PixelMeasuresSequence") or [{}]
            y_mm, x_mm = map(positive, measures[0].get("PixelSpacing") or (0, 0))  # rows first
            mpp = size_pair(x_mm and x_mm * 1e3, y_mm and y_mm * 1e3)
            holds_rgb = header.PhotometricInterpretation == "RGB"
    except Exception:  # a damaged file can fail anywhere in the parser
        return None
    return Instance(path, series, size, frame, mpp, is_plain_jpeg, holds_rgb, pixels_at)


def open_dicom(path: Path, store: Store) -> Source | None:
    """None if the series is of a kind that is left to OpenSlide."""
    members = [member for member in series_in(path.parent).get(path, []) if member.size[0]]
    frames = [_frames(member) for member in members]
    if not members or not all(frames):
        return None
    base = members[0]
    levels: list[Level] = []
    for member, places in zip(members, frames, strict=True):
        decode = _decoder(member, places, store)
        levels += chunked_levels(
            member.size, base.size, member.frame, decode, jpeg.REDUCTIONS, store
        )
    busiest = max(range(len(frames[0])), key=lambda index: frames[0][index][1])
    probe = chunk_box(busiest, base.size, base.frame)
    return Source("dicom", base.size, levels, base.mpp, probe=probe)


def _decoder(member: Instance, places: list[tuple[int, int]], store: Store) -> Decode:
    read, start = store.reader(member.path), jpeg.header(None, member.holds_rgb)
    return lambda index, reduction: jpeg.decode(
        start, read(*places[index]), member.frame, reduction
    )


def _frames(member: Instance) -> list[tuple[int, int]]:
    """The offset and length of each frame, if they are plain JPEG. Raises if the file is cut."""
    with member.path.open("rb", buffering=0) as file:
        file.seek(member.pixels_at)
        element = file.read(12)
        length = int.from_bytes(element[8:], "little")
        is_raw = length != _UNDEFINED_LENGTH
        if len(element) == 12 and not element.startswith(_PIXEL_DATA + b"O"):  # OB or OW
            return []
        if len(element) < 12 or (is_raw and file.tell() + length > member.path.stat().st_size):
            raise truncated(member.path)
        if is_raw:
            return []
        fragments = _items(file, member.path)[1:]  # the first is a table of offsets, often empty
    places = chunk_count(member.size, member.frame)
    return fragments if member.is_plain_jpeg and len(fragments) == places else []


def _items(file: BinaryIO, path: Path) -> list[tuple[int, int]]:
    items: list[tuple[int, int]] = []
    while len(item := file.read(8)) == 8:
        tag, length = struct.unpack("<4sI", item)
        if tag != _ITEM:
            return items if tag == _END else []
        items.append((file.tell(), length))
        file.seek(length, 1)
    raise truncated(path)
