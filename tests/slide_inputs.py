"""Makers of realistic sections and of slides in each format, and a way to encode them."""

import io
import struct

import imagecodecs
import numpy as np
import pydicom
from PIL import Image
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate

from histonote.io.bags import Extraction
from histonote.slides.encode import encode_slide

# Optical densities of red, green and blue.
HAEMATOXYLIN, EOSIN = (0.65, 0.75, 0.3), (0.12, 0.9, 0.45)


def section(width, height, strength=1.0, stains=(HAEMATOXYLIN, EOSIN), seed=0):
    """Nuclei in a stroma of varying density, at 0.5 um/px."""
    rng = np.random.default_rng(seed)

    def field(grain_px):
        noise = rng.random((height // grain_px + 2, width // grain_px + 2), np.float32)
        return np.asarray(Image.fromarray(noise).resize((width, height), Image.BILINEAR))

    nuclei = (field(14) * 6 - 3.6).clip(0, 1.4)
    stroma = (0.1 + 0.8 * field(24)) * (1 - nuclei).clip(0)
    density = np.stack([nuclei, stroma], axis=2) @ np.array(stains, np.float32) * strength
    return (242 * np.exp(-density)).round().astype(np.uint8)


def on_glass(pixels, margin_px, colour=(242, 242, 242)):
    height, width = pixels.shape[:2]
    slide = np.full((height + 2 * margin_px, width + 2 * margin_px, 3), colour, np.uint8)
    slide[margin_px:-margin_px, margin_px:-margin_px] = pixels
    return slide


class MeanColour:
    """An encoder whose features are a tile's mean red, green and blue."""

    batch_size = 2
    side_px = 224

    def __call__(self, tiles):
        return tiles.mean(axis=(1, 2)).astype(np.float32)


def encode(path, encoder=None, mpp=0.5, tile_px=224, stain="none", **options):
    settings = Extraction(encoder="mean", mpp=mpp, tile_px=tile_px, precision="exact", stain=stain)
    encoder = encoder or MeanColour()
    encoder.side_px = tile_px
    return encode_slide(path, settings, encoder, **options)


def cells(encoded, side=224):
    """The column and row of each tile."""
    return {(x // side, y // side) for x, y in encoded.bag.coords.tolist()}


def chunks(pixels, side=128):
    height, width = pixels.shape[:2]
    padded = np.pad(pixels, ((0, -height % side), (0, -width % side), (0, 0)), mode="edge")
    corners = ((x, y) for y in range(0, height, side) for x in range(0, width, side))
    return [padded[y : y + side, x : x + side].copy() for x, y in corners]


def as_jpeg(pixels):
    return imagecodecs.jpeg8_encode(pixels, 95)


def write_dicom(
    path, pixels, mpp, series="1.2.3", kind="VOLUME", code=as_jpeg, frames=None, **changes
):
    """One level or photograph of a series, in frames of 128 px. `mpp` is an (x, y) pair."""
    height, width = pixels.shape[:2]
    frames = frames or chunks(pixels)
    measures, shared, file = Dataset(), Dataset(), Dataset()
    measures.PixelSpacing = [mpp[1] / 1e3, mpp[0] / 1e3]
    shared.PixelMeasuresSequence = [measures]
    values = {
        "SOPClassUID": pydicom.uid.VLWholeSlideMicroscopyImageStorage,
        "SOPInstanceUID": pydicom.uid.generate_uid(entropy_srcs=[str(path)]),
        "SeriesInstanceUID": series,
        "ImageType": ["ORIGINAL", "PRIMARY", kind, "NONE"],
        "DimensionOrganizationType": "TILED_FULL",
        "PhotometricInterpretation": "YBR_FULL_422" if code else "RGB",
        "SharedFunctionalGroupsSequence": [shared],
        **{"TotalPixelMatrixColumns": width, "TotalPixelMatrixRows": height},
        **{"Rows": 128, "Columns": 128, "NumberOfFrames": len(frames), "SamplesPerPixel": 3},
        **{"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7},
        **{"PixelRepresentation": 0, "PlanarConfiguration": 0},
    }
    for name, value in (values | changes).items():
        setattr(file, name, value)
    file.file_meta = FileMetaDataset()
    if code:
        is_jpeg = code(frames[0]).startswith(b"\xff\xd8")
        syntax = pydicom.uid.JPEGBaseline8Bit if is_jpeg else pydicom.uid.JPEG2000
        file.file_meta.TransferSyntaxUID = syntax
        file.PixelData = encapsulate([code(frame) for frame in frames])
    else:
        file.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        file.PixelData = np.array(frames).tobytes()
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def write_ndpi(path, pixels, mpp):
    """As Hamamatsu's scanners do: a level is one JPEG, and offsets have 64 bits in two halves."""
    data = bytearray(b"II*\0" + bytes(8))
    link = 4
    for step in (1, 4):
        level = Image.fromarray(pixels).reduce(step)
        level.save(jpeg := io.BytesIO(), "JPEG", quality=95, subsampling=0, restart_marker_blocks=4)
        start = len(data)
        data += struct.pack("<2I", round(1e4 / mpp / step), 1) + jpeg.getvalue()
        (lens,) = struct.unpack("<I", struct.pack("<f", 10 / mpp / step))
        tags = [
            *((256, 4, level.width), (257, 4, level.height), (258, 3, 8), (259, 3, 7), (262, 3, 6)),
            *((271, 2, 0), (273, 4, start + 8), (277, 3, 3), (278, 4, level.height)),
            *((279, 4, len(jpeg.getvalue())), (282, 5, start), (283, 5, start), (296, 3, 3)),
            *((65420, 4, 1), (65421, 11, lens), (65424, 9, 0)),
        ]
        struct.pack_into("<Q", data, link, len(data))
        data += struct.pack("<H", len(tags))
        data += b"".join(struct.pack("<HHII", code, kind, 1, value) for code, kind, value in tags)
        link = len(data)
        data += bytes(8 + 4 * len(tags))
    path.write_bytes(data)
    return path
