"""What made a bag's features, and whether two bags' features can be used together."""

from collections import Counter
from collections.abc import Collection

from pydantic import BaseModel, Field


class Extraction(BaseModel, frozen=True, extra="forbid"):
    """How histonote made features."""

    encoder: str
    """Its name, or the absolute path that its file or folder had."""
    mpp: float = Field(ge=0.05, le=32)
    """Micrometres per pixel of a tile."""
    tile_px: int = Field(ge=32, le=2048)
    precision: str
    stain: str = "none"
    encoder_sha256: str | None = None
    """Identifies the weights, and how they are used, wherever their files lie."""
    max_tiles: int | None = Field(default=None, ge=1)
    """The most tiles that were encoded of one slide; None for all of them."""
    icc: bool = False
    """Whether colours were converted to sRGB by the slide's own profile."""

    def __str__(self) -> str:
        stain = "" if self.stain == "none" else f", {self.stain} stain normalisation"
        tiles = f"{self.tile_px} px tiles at {self.mpp:g} um/px"
        return f"{self.encoder} ({self.precision}), {tiles}{stain}"

    def differences(self, other: "Extraction") -> list[str]:
        """List each as "mine, not the other's". Precision and `max_tiles` do not count."""
        if self.encoder_sha256 and other.encoder_sha256:
            same_encoder = self.encoder_sha256 == other.encoder_sha256
        else:
            same_encoder = self.encoder == other.encoder
        found = _unequal(self, other, ("mpp", "tile_px", "stain", "icc"))
        if not same_encoder:
            renamed = _unequal(self, other, ("encoder",))
            return (renamed or [f"other weights of the encoder {self.encoder}"]) + found
        return found


class Foreign(BaseModel, frozen=True, extra="forbid"):
    """What another tool recorded. One encoder's name can mean other features in another tool."""

    tool: str
    encoder: str | None = None
    tiles: str | None = None
    """Their size and scale, in that tool's terms."""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.tool, self.encoder, self.tiles and f"({self.tiles})")))


class Origin(BaseModel, frozen=True, extra="forbid"):
    """As much as a file says about its features. CLAM's and DSMIL's say only the width."""

    width: int = Field(ge=1)
    extraction: Extraction | None = None
    foreign: Foreign | None = None

    @property
    def maker(self) -> Extraction | Foreign | None:
        return self.extraction or self.foreign


def differences(found: Origin, wanted: Origin) -> list[str]:
    """How the features `found` are known to differ, such as ["mpp 1.0, not 0.5"]."""
    named = _unequal(found, wanted, ("width",))
    if found.extraction and wanted.extraction:
        return named + found.extraction.differences(wanted.extraction)
    if found.foreign and wanted.foreign:
        return named + _unequal(found.foreign, wanted.foreign, ("tool", "encoder", "tiles"))
    if found.maker and wanted.maker:
        return [*named, f"encoder {found.maker}, not {wanted.maker}"]
    return named


def commonest(origins: Collection[Origin]) -> Origin:
    """Among those of the commonest width, the recorded origin that most agree with."""
    [(width, _)] = Counter(origin.width for origin in origins).most_common(1)
    counts = Counter(origin for origin in origins if origin.width == width and origin.maker)

    # Origins that are not equal can still agree, as with two precisions of one encoder.
    def support(one: Origin) -> tuple[int, int]:
        return sum(n for other, n in counts.items() if not differences(other, one)), counts[one]

    return max(counts, key=support, default=Origin(width=width))


def _unequal(found: BaseModel, wanted: BaseModel, names: tuple[str, ...]) -> list[str]:
    pairs = {name: (getattr(found, name), getattr(wanted, name)) for name in names}
    return [
        f"{name} {mine}, not {theirs}"
        for name, (mine, theirs) in pairs.items()
        if None not in (mine, theirs) and mine != theirs
    ]
