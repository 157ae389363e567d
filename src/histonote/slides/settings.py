"""What a user can choose about extraction. `extract`, `predict` and `run` all take these."""

import enum
from dataclasses import dataclass

from histonote import slides
from histonote.errors import InputError, check_choice
from histonote.io.storage import PathLike
from histonote.io.tables import TableLike


@dataclass(frozen=True, kw_only=True)
class ExtractSettings:
    """The options of `extract`, under the same names and with the same meanings."""

    encoder: PathLike | None = None
    """None for the encoder that made the output folder's bags, or else the default."""
    mpp: float | None = None
    tile_px: int | None = None
    precision: str = slides.FAST
    stain: str = "none"
    icc: bool = False
    max_tiles: int | None = None
    slide_mpp: float | None = None
    slide_mpp_table: TableLike | None = None
    masks: PathLike | None = None
    previews: bool = True
    scheduler: str | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        check_choice("precision", self.precision, slides.PRECISIONS)
        check_choice("stain", self.stain, slides.STAINS)
        for name in ("max_tiles", "threads"):
            if (count := getattr(self, name)) is not None and count < 1:
                raise InputError(name, f"{count} is too few", "give 1 or more")


class Overwrite(enum.IntEnum):
    """Which bags of an earlier run may be replaced. A bag that still matches is always reused."""

    NOTHING = 0
    CHANGED_SLIDES = 1
    """Those whose slide, mask or given pixel size has changed."""
    EVERYTHING = 2
    """Also those that were made with other settings. Another tool's files are never replaced."""
