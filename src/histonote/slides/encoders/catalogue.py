"""What an encoder is, and the encoders that have a name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from histonote import slides


class ResNetLayout(NamedTuple):
    """Which blocks of a ResNet-18 run, and which of their maps are pooled into the features."""

    blocks: tuple[str, ...]
    means: tuple[str, ...]
    deviations: tuple[str, ...] = ()
    """The standard deviation over the tile tells even tissue from patchy tissue."""


WHOLE = ResNetLayout(
    tuple(f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)), ("layer4.1",)
)
# The later blocks specialise in ImageNet's objects, and describe tissue worse for more work.
EARLY = ResNetLayout(
    blocks=("layer1.0", "layer1.1", "layer2.0", "layer3.0"),
    means=("layer1.1", "layer2.0", "layer3.0"),
    deviations=("layer2.0", "layer3.0"),
)


@dataclass(frozen=True)
class EncoderRecipe:
    """How a network's weights are loaded, its tiles prepared, and its output pooled."""

    loader: str
    """A key of `load.LOADERS`."""
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    """With `deviation`, it normalises RGB in 0 to 1. The defaults are ImageNet's."""
    deviation: tuple[float, ...] = (0.229, 0.224, 0.225)
    mpp: float = slides.MPP
    tile_px: int = slides.TILE_PX
    """With `mpp`, the tiles to cut unless the user asks for others."""
    input_px: int | None = None
    """Tiles are resized to this side. None if the network takes any."""
    border_px: int = 0
    """Tiles are resized to a side with this margin, which is then cropped."""
    interpolation: str = "bilinear"
    patches_from: int | None = None
    """The first token that is a patch. If given, the patches' mean follows the class token."""
    arguments: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """For `timm.create_model`. Layers are given by name."""
    layout: ResNetLayout = WHOLE
    shrink: int = 1
    """Tiles are read with their side divided by this, and so from fewer pixels."""
    min_cosine: float = 0.99
    """How closely int8 or float16 has to agree with float32 to be used."""


class EncoderEntry(NamedTuple):
    repository: str | None
    """None if the weights are not on the hub."""
    licence: str
    recipe: EncoderRecipe


_SWIGLU = {"mlp_layer": "SwiGLUPacked", "act_layer": "SiLU"}
_TIMM = EncoderRecipe("timm", input_px=224)
_PHIKON = EncoderRecipe("transformers", input_px=224)
_UNI = replace(_TIMM, tile_px=256, arguments={"init_values": 1e-5, "dynamic_img_size": True})
_UNI2 = replace(
    _UNI,
    arguments={
        **_UNI.arguments,
        **_SWIGLU,
        "img_size": 224,
        "patch_size": 14,
        "depth": 24,
        "num_heads": 24,
        "embed_dim": 1536,
        "mlp_ratio": 2 * 2.66667,
        "num_classes": 0,
        "reg_tokens": 8,
        "no_embed_class": True,
    },
)
_VIRCHOW = replace(_TIMM, interpolation="bicubic", patches_from=1, arguments=_SWIGLU)
_H_OPTIMUS = replace(
    _TIMM,
    mean=(0.707223, 0.578729, 0.703617),
    deviation=(0.211883, 0.230117, 0.177517),
    arguments={"init_values": 1e-5, "dynamic_img_size": False},
)
_GIGAPATH = replace(_TIMM, tile_px=256, border_px=16, interpolation="bicubic")
_NO_DERIVATIVES = "CC BY-NC-ND 4.0"
_OWKIN = "Owkin's non-commercial licence"

# Its features share a large mean, so even a poor copy of them has a cosine of 0.99.
_EARLY = EncoderRecipe("resnet18", layout=EARLY, shrink=2, min_cosine=0.999)

# The foundation models' arguments, pooling and normalisation are those of TRIDENT and LazySlide.
ENTRIES = {
    slides.ENCODER: EncoderEntry(slides.RESNET, "Apache-2.0", _EARLY),
    # DSMIL's ResNet-18 (Li et al., 2021) was trained at 10x, on RGB that was not normalised.
    "simclr": EncoderEntry(None, "MIT", EncoderRecipe("simclr", (0.0,) * 3, (1.0,) * 3, mpp=1.0)),
    "phikon": EncoderEntry("owkin/phikon", _OWKIN, _PHIKON),
    "phikon-v2": EncoderEntry("owkin/phikon-v2", _OWKIN, _PHIKON),
    "uni": EncoderEntry("MahmoodLab/UNI", _NO_DERIVATIVES, _UNI),
    "uni2-h": EncoderEntry("MahmoodLab/UNI2-h", _NO_DERIVATIVES, _UNI2),
    "virchow": EncoderEntry("paige-ai/Virchow", "Apache-2.0", _VIRCHOW),
    "virchow2": EncoderEntry(
        "paige-ai/Virchow2", _NO_DERIVATIVES, replace(_VIRCHOW, patches_from=5)
    ),
    "h-optimus-0": EncoderEntry("bioptimus/H-optimus-0", "Apache-2.0", _H_OPTIMUS),
    "h-optimus-1": EncoderEntry("bioptimus/H-optimus-1", _NO_DERIVATIVES, _H_OPTIMUS),
    "gigapath": EncoderEntry(
        "prov-gigapath/prov-gigapath", "Apache-2.0, for research only", _GIGAPATH
    ),
}
_ALIASES = {
    "h-optimus": "h-optimus-0",
    "prov-gigapath": "gigapath",
    **{
        entry.repository.lower(): name
        for name, entry in ENTRIES.items()
        if entry.repository and entry.repository != slides.RESNET
    },
}


def entry_name(name: str) -> str | None:
    """The entry that `name` means, by its own name or its repository's, in any letter case."""
    key = name.lower().removeprefix("hf-hub:")
    return key if key in ENTRIES else _ALIASES.get(key)


Tiles = NDArray[np.uint8]
"""(tiles, side, side, 3)."""
Features = NDArray[np.float32]
"""(tiles, width)."""
Encode = Callable[[Tiles], Features]

CPU_BATCH, CUDA_BATCH = 8, 64


@dataclass(frozen=True)
class Encoder:
    """Any number of threads may call it. On a CPU each computes its own tiles, on one core."""

    encode: Encode
    """Gets `step` tiles at a time."""
    step: int = 1
    arithmetic: str = "float32"
    fallback: str = ""
    """Why it computes in float32, although `fast` was asked for."""
    warning: str = ""
    padded: bool = True
    """A short batch is filled up, as kernels are chosen by shape and round differently."""
    side_px: int = slides.TILE_PX
    """The side at which it has to be given its tiles."""

    @property
    def batch_size(self) -> int:
        """The number of tiles that it is best called with."""
        return max(self.step, CPU_BATCH)

    def __call__(self, tiles: Tiles) -> Features:
        """A tile's features do not depend on the tiles beside it."""
        count = len(tiles)
        if self.padded and (short := -count % self.step):
            tiles = np.concatenate([tiles, np.zeros((short, *tiles.shape[1:]), np.uint8)])
        starts = range(0, count, self.step)
        return np.concatenate([self.encode(tiles[at : at + self.step]) for at in starts])[:count]


# Optical densities in red, green and blue (Ruifrok and Johnston, 2001).
_HAEMATOXYLIN, _EOSIN = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])


def synthetic_tiles(side: int) -> Tiles:
    """Four tiles of dark blobs on pink strands, from faint and sparse to dark and crowded."""
    generator = np.random.RandomState(0)  # unlike a Generator's, its numbers never change

    def noise(grain_px: int) -> Features:
        cells = generator.standard_normal((side // grain_px + 1,) * 2).astype(np.float32)
        return np.asarray(Image.fromarray(cells).resize((side, side), Image.Resampling.BICUBIC))

    tiles = []
    for strength in (0.6, 0.9, 1.2, 1.6):
        nuclei = np.clip(4 * (noise(9) + strength - 2), 0, 1) * (1.5 + 0.3 * noise(2))
        strands = np.clip(0.6 + 0.3 * noise(30) + 0.25 * noise(4), 0, None)
        density = nuclei[..., None] * _HAEMATOXYLIN + strands[..., None] * _EOSIN
        tiles.append(240 * np.exp(-strength * density))
    return np.array(np.clip(tiles, 0, 255), np.uint8)


def cosine(first: Features, second: Features) -> Features:
    """Row by row. NaN where either is all zeros or not finite."""
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
        values: Features = (first * second).sum(axis=1) / lengths
    return values
