"""Write a very large slide in seconds, by repeating a slide's compressed tiles in a mosaic.

The slide has to be a JPEG pyramid with the same tile size at every level, like `make_slide.py`'s.
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path

import tifffile


def repeated(page: tifffile.TiffPage, span: int, across: int, down: int) -> Iterator[bytes]:
    """The page's top-left `span` by `span` tiles, `across` and `down` times."""
    file = page.parent.filehandle
    for row in range(span * down):
        first = row % span * page.chunked[1]
        tiles = []
        for index in range(first, first + span):
            file.seek(page.dataoffsets[index])
            tiles.append(file.read(page.databytecounts[index]))
        yield from tiles * across


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--across", type=int, default=5)
    parser.add_argument("--down", type=int, default=2)
    parser.add_argument("--levels", type=int, help="keep only the first so many")
    args = parser.parse_args()
    with (
        tifffile.TiffFile(args.slide) as source,
        tifffile.TiffWriter(args.output, bigtiff=True) as out,
    ):
        pages = list(source.pages)[: args.levels]
        side = pages[0].tilewidth
        downsamples = [round(pages[0].imagewidth / page.imagewidth) for page in pages]
        step = math.lcm(*downsamples)  # so that every level repeats at a whole tile
        span = pages[0].imagewidth // side // step * step
        for page, downsample in zip(pages, downsamples, strict=True):
            length = span // downsample * side
            out.write(
                repeated(page, span // downsample, args.across, args.down),
                shape=(length * args.down, length * args.across, 3),
                dtype="uint8",
                tile=(side, side),
                compression="jpeg",
                photometric="ycbcr",
                description=page.description,
                metadata=None,
            )


if __name__ == "__main__":
    main()
