"""Choosing how an encoder runs: on which device, under which library, in which arithmetic."""

import dataclasses
from collections.abc import Callable

import numpy as np

from histonote import slides
from histonote.errors import HistonoteError, InputError
from histonote.runtime import best_device, has_cuda
from histonote.slides.encoders import onnx_models, resnet, resnet_int8
from histonote.slides.encoders.catalogue import MIN_COSINE, Encoder, cosine, synthetic_tiles
from histonote.slides.encoders.resolve import EncoderFiles

_NO_RANGES = "it has no int8 ranges"


def load_encoder(files: EncoderFiles, precision: str, tile_px: int) -> Encoder:
    """`fast` is int8 on a CPU and float16 on CUDA, where that is accurate; else it is float32."""
    fast = precision == slides.FAST
    try:
        encoder = LOADERS[files.recipe.loader](files, fast, tile_px)
        shape = encoder(np.full((1, tile_px, tile_px, 3), 255, np.uint8)).shape
    except HistonoteError:
        raise
    except Exception as error:  # torch, timm and ONNX Runtime raise every kind
        reason = " ".join(str(error).split())[:200].rstrip(".")
        cause = f"cannot be loaded, or cannot encode tiles of {tile_px} px ({reason})"
        raise InputError(files.name, cause, "check its files, and --tile-px") from error
    if len(shape) != 2:
        raise InputError(files.name, "does not give a vector for each tile", "choose another model")
    if fast and encoder.arithmetic == "float32" and not encoder.fallback:
        return dataclasses.replace(encoder, fallback=_NO_RANGES)
    return encoder


def _resnet(files: EncoderFiles, fast: bool, tile_px: int) -> Encoder:
    if has_cuda():
        return _under_torch(files, fast, tile_px)
    if fast and resnet_int8.has_ranges(files):
        return resnet_int8.checked_encoder(files, tile_px)
    return resnet.float32_encoder(resnet.read_weights(files), files.recipe)


def _under_torch(files: EncoderFiles, fast: bool, tile_px: int) -> Encoder:
    from histonote.slides.encoders import torch_models

    device, recipe = best_device(), files.recipe
    builders = {
        "timm": torch_models.timm_network,
        "transformers": torch_models.transformers_network,
    }
    if recipe.loader in builders:
        network = builders[recipe.loader](files.path, recipe, device)
    else:
        network = torch_models.resnet_network(resnet.read_weights(files), device)
    exact = torch_models.torch_encoder(network, recipe, device, half=False)
    if not fast or device.type != "cuda":
        return exact
    half = torch_models.torch_encoder(network, recipe, device, half=True)
    tiles = synthetic_tiles(tile_px)
    if (agreement := float(np.mean(cosine(half(tiles), exact(tiles))))) >= MIN_COSINE:
        return half
    return dataclasses.replace(exact, fallback=f"float16 is inaccurate (cosine {agreement:.3f})")


LOADERS: dict[str, Callable[[EncoderFiles, bool, int], Encoder]] = {
    "resnet18": _resnet,
    "simclr": _resnet,
    "timm": _under_torch,
    "transformers": _under_torch,
    "onnx": lambda files, fast, tile_px: onnx_models.load(files.path, files.recipe),
}
