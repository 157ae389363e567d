"""How an encoder is used, and the pathology encoders that have a name."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from histonote.slides import defaults


@dataclass(frozen=True)
class EncoderRecipe:
    loader: str
    """A key of `loading.LOADERS`."""
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    """With `deviation`, it normalises RGB in 0 to 1. The defaults are ImageNet's."""
    deviation: tuple[float, ...] = (0.229, 0.224, 0.225)
    mpp: float = defaults.MPP
    tile_px: int = defaults.TILE_PX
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

# Arguments, pooling and normalisation are those that TRIDENT and LazySlide use.
ENTRIES = {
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
    **{entry.repository.lower(): name for name, entry in ENTRIES.items() if entry.repository},
}


def entry_name(name: str) -> str | None:
    """The entry that `name` means, by its own name or its repository's, in any letter case."""
    key = name.lower().removeprefix("hf-hub:")
    return key if key in ENTRIES else _ALIASES.get(key)
