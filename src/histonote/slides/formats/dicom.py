"""DICOM slides. A slide is a series of files in one folder, with a level or photograph in each."""

import contextlib
import functools
import os
import re
import struct
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import imagecodecs
import numpy as np

from histonote.slides.formats import jpeg
from histonote.slides.formats.colour import from_ycbcr, holds_ycbcr
from histonote.slides.formats.damage import truncated
from histonote.slides.formats.pyramid import StoredImage, build_pyramid, trial_chunks
from histonote.slides.formats.source import (
    RECOPY,
    Decode,
    Pixels,
    Size,
    Source,
    Store,
    check_sizes,
    chunk_count,
    not_colour,
    positive,
    size_pair,
    unscanned,
)
from histonote.slides.status import SlideError

if TYPE_CHECKING:
    from pydicom import Dataset

_SYNTAX = "1.2.840.10008.1.2."
_CODECS = {
    "1": "none",
    "5": "dicomrle",
    "4.50": "jpeg8",
    **dict.fromkeys(("4.80", "4.81"), "jpegls"),
    **dict.fromkeys(("4.90", "4.91", "4.201", "4.202", "4.203"), "jpeg2k"),
    **dict.fromkeys(("4.110", "4.111", "4.112"), "jpegxl"),
}
"""imagecodecs' name for the codec of each transfer syntax."""
_PIXEL_DATA, _ITEM, _END = b"\xe0\x7f\x10\x00", b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
_UNDEFINED_LENGTH = 0xFFFFFFFF

# The column and row of a frame's corner. pydicom would take many seconds to find a slide's worth.
_POSITION = re.compile(rb"\x48\0\x1e\x02SL\x04\0(....)\x48\0\x1f\x02SL\x04\0(....)", re.DOTALL)

Span = tuple[int, int]
"""An offset and a length, in bytes."""


class _Frame(NamedTuple):
    path: Path
    spans: Sequence[Span]
    """One for each of its fragments."""
    place: int | None
    """Its index in the grid, if the file lists positions (TILED_SPARSE)."""


class Instance(NamedTuple):
    """The header of one file."""

    path: Path
    series: str
    size: Size = (0, 0)
    """(0, 0) for a photograph, or an image that is no slide."""
    frame: Size = (0, 0)
    mpp: tuple[float, float] | None = None
    codec: str | None = None
    """None unless the frames hold three samples of 8 bits, which is what we read."""
    photometric: str = ""
    image: str = ""
    """An id that the files of one image share, if it is split over several (a concatenation)."""
    first_frame: int = 0
    parts: int = 1
    frames: int = 0
    pixels_at: int = 0
    is_planar: bool = False
    """Whether a decoded frame has its colours one after another."""


def is_dicom(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(132)[128:] == b"DICM"
    return False


def series_in(folder: Path) -> dict[Path, list[Instance]]:
    """Map each DICOM file of the folder to the files of its series, the largest level first."""
    series: dict[str, list[Instance]] = {}
    with contextlib.suppress(OSError):  # a folder that cannot be listed shows no series
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.is_file() and not entry.name.startswith("."):
                status = entry.stat()
                version = status.st_ino, status.st_ctime_ns, status.st_size
                if found := _instance(entry.path, version):
                    series.setdefault(found.series, []).append(found)
    for members in series.values():
        members.sort(key=lambda member: -member.size[0] * member.size[1])
    return {member.path: members for members in series.values() for member in members}


def open_dicom(path: Path, store: Store) -> Source | None:
    """Return None if the series is of a kind that is left to OpenSlide."""
    members = [member for member in series_in(path.parent).get(path, []) if member.size[0]]
    if members and members[0].photometric.startswith("MONOCHROME"):
        raise not_colour(path, "greyscale or fluorescence")
    frames = {member: _frames(member) for member in members}
    if not members or not all(frames.values()):
        return None
    parts: dict[str, dict[int, Instance]] = defaultdict(dict)
    for member in members:  # a second copy of a file takes the place of the first
        parts[member.image][member.first_frame] = member
    images = {
        _stored_image(files[0], plane, store): files[0]
        for files in ([each[first] for first in sorted(each)] for each in parts.values())
        for plane in _focal_planes(files, frames)
    }
    if not any(image.size == members[0].size for image in images):
        raise SlideError(path, "a file of its DICOM series is missing", RECOPY)
    base, levels, remarks = build_pyramid(list(images))
    mpp, profile = images[base].mpp, _icc_profile(images[base].path)
    return Source("dicom", base.size, levels, mpp, icc_profile=profile, remarks=remarks)


def _read_header(file: BinaryIO) -> "Dataset":
    import pydicom

    return pydicom.dcmread(file, stop_before_pixels=True)


@functools.lru_cache(maxsize=100_000)
def _instance(name: str, _version: tuple[int, ...]) -> Instance | None:
    """Return None if the header is damaged. It is cached, as each slide asks about every file."""
    path = Path(name)
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            header = _read_header(file)
            if "VOLUME" not in header.get("ImageType", ()):
                return Instance(path, str(header.SeriesInstanceUID))
            shared = header.get("SharedFunctionalGroupsSequence") or [{}]
            measures = shared[0].get("PixelMeasuresSequence") or [{}]
            y_mm, x_mm = map(positive, measures[0].get("PixelSpacing") or (0, 0))  # rows first
            codec = _CODECS.get(header.file_meta.TransferSyntaxUID.removeprefix(_SYNTAX))
            return Instance(
                path,
                str(header.SeriesInstanceUID),
                (int(header.TotalPixelMatrixColumns), int(header.TotalPixelMatrixRows)),
                (max(1, header.Columns), max(1, header.Rows)),
                size_pair(x_mm and x_mm * 1e3, y_mm and y_mm * 1e3),
                codec if (header.SamplesPerPixel, header.BitsAllocated) == (3, 8) else None,
                str(header.PhotometricInterpretation),
                str(header.get("ConcatenationUID") or header.get("SOPInstanceUID") or name),
                int(header.get("ConcatenationFrameOffsetNumber") or 0),
                int(header.get("InConcatenationTotalNumber") or 1),
                int(header.get("NumberOfFrames") or 1),
                file.tell(),
                codec == "dicomrle" or (codec == "none" and header.get("PlanarConfiguration") == 1),
            )
    except Exception:  # a damaged file can fail anywhere in the parser
        return None


def _icc_profile(path: Path) -> bytes | None:
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        optical_paths = _read_header(file).get("OpticalPathSequence") or [{}]
        return optical_paths[0].get("ICCProfile") or None


def _focal_planes(
    files: Sequence[Instance], frames: Mapping[Instance, list[_Frame]]
) -> list[dict[int, _Frame]]:
    """Return each plane of one image as its frames by place, or none if a file is missing."""
    count, ordered = chunk_count(files[0].size, files[0].frame), list[_Frame]()
    for file in files:
        if file.first_frame != len(ordered):
            return []
        ordered += frames[file]
    if len(files) < files[0].parts or (ordered[0].place is None and len(ordered) % count):
        return []
    planes: dict[int, dict[int, _Frame]] = defaultdict(dict)
    seen: Counter[int] = Counter()
    for number, frame in enumerate(ordered):
        place = number % count if frame.place is None else frame.place
        planes[seen[place]][place] = frame
        seen[place] += 1
    return list(planes.values())


def _stored_image(member: Instance, frames: Mapping[int, _Frame], store: Store) -> StoredImage:
    check_sizes(member.path, member.size, member.frame)
    readers = {path: store.reader(path) for path in {frame.path for frame in frames.values()}}

    def stored(index: int) -> bytes:
        path, spans, _ = frames[index]
        return b"".join(readers[path](*span) for span in spans)

    places = list(frames)
    lengths = [sum(length for _, length in frame.spans) for frame in frames.values()]
    trials = [places[i] for i in trial_chunks(lengths)]
    is_rgb = member.photometric == "RGB"
    fast = member.codec == "jpeg8" and jpeg.decoder(stored, member.frame, trials, None, is_rgb)
    decode_stored, reductions = (
        (fast, jpeg.REDUCTIONS) if fast else (_decoder(member, stored, trials), (1,))
    )

    def decode(index: int, reduction: int) -> Pixels | None:
        is_scanned = index in frames
        return decode_stored(index, reduction) if is_scanned else unscanned(member.frame, reduction)

    return StoredImage(member.size, member.frame, decode, reductions, trials, store)


def _decoder(member: Instance, stored: Callable[[int], bytes], trials: Sequence[int]) -> Decode:
    def unconverted(index: int) -> Pixels | None:
        data: bytes | bytearray = stored(index)
        try:
            if member.codec == "dicomrle":
                data = imagecodecs.dicomrle_decode(data, np.uint8)
            elif member.codec != "none":
                data = getattr(imagecodecs, f"{member.codec}_decode")(data)
            samples = np.frombuffer(data, np.uint8)
            samples = samples.reshape(3, -1).T if member.is_planar else samples
            return samples.reshape(*member.frame[::-1], 3)
        except (RuntimeError, ValueError):  # every codec's error is a RuntimeError
            return None

    def converted(index: int) -> Pixels | None:
        return None if (samples := unconverted(index)) is None else from_ycbcr(samples)

    # YBR_ICT and YBR_RCT name JPEG 2000's own transforms, which its decoder undoes.
    is_ycbcr = holds_ycbcr(map(unconverted, trials), member.photometric.startswith("YBR_FULL"))
    return lambda index, _: converted(index) if is_ycbcr else unconverted(index)


def _frames(member: Instance) -> list[_Frame]:
    """Locate the frames, if they are of a kind that we read. Raises if the file is truncated."""
    with member.path.open("rb", buffering=0) as file:
        positions = _POSITION.findall(file.read(member.pixels_at))
        file.seek(member.pixels_at)
        element = file.read(12)
        length, start = int.from_bytes(element[8:], "little"), file.tell()
        is_raw = length != _UNDEFINED_LENGTH
        if len(element) == 12 and not element.startswith(_PIXEL_DATA + b"O"):  # OB or OW
            return []
        if len(element) < 12 or (is_raw and start + length > member.path.stat().st_size):
            raise truncated(member.path)
        if is_raw:
            step = member.frame[0] * member.frame[1] * 3
            spans = [[(start + index * step, step)] for index in range(length // step)]
        else:
            items = _items(file, member.path)[1:]  # the first is a table of offsets, often empty
            spans = _joined(file, items) if len(items) > member.frames else [[i] for i in items]
    corners = np.frombuffer(b"".join(x + y for x, y in positions), "<i4").reshape(-1, 2) - 1
    cells, off_grid = np.divmod(corners, member.frame)
    if not member.codec or len(spans) != member.frames or off_grid.any():
        return []
    across = -(-member.size[0] // member.frame[0])
    places = (cells @ (1, across)).tolist() if len(cells) == len(spans) else [None] * len(spans)
    return [_Frame(member.path, span, place) for span, place in zip(spans, places, strict=True)]


def _joined(file: BinaryIO, fragments: Sequence[Span]) -> list[list[Span]]:
    """Group the fragments by frame. A codec's signature begins each frame, and nothing else."""
    frames, signature = list[list[Span]](), b""
    for fragment in fragments:
        file.seek(fragment[0])
        start = file.read(3)
        if start == (signature := signature or start):
            frames.append([])
        frames[-1].append(fragment)
    return frames


def _items(file: BinaryIO, path: Path) -> list[Span]:
    """Return the offset and length of each item of encapsulated pixel data."""
    items: list[Span] = []
    while len(item := file.read(8)) == 8:
        tag, length = struct.unpack("<4sI", item)
        if tag != _ITEM:
            return items if tag == _END else []
        items.append((file.tell(), length))
        file.seek(length, 1)
    raise truncated(path)
