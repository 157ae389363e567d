"""Choosing how an encoder runs: on which device, under which library, in which arithmetic."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from histonote import slides
from histonote.errors import HistonoteError, InputError
from histonote.runtime import has_cuda
from histonote.slides.encoders import int8, onnx_models, resnet, resnet_int8
from histonote.slides.encoders.catalogue import Encoder, Features, Tiles, cosine, synthetic_tiles
from histonote.slides.encoders.resolve import EncoderFiles, find_encoder

_NO_INT8 = "it has no int8 form"
_CHECK_PX = 224


def load_encoder(files: EncoderFiles, precision: str, tile_px: int, gpu: bool = True) -> Encoder:
    """`fast` is int8 on a CPU and float16 on CUDA, where that is accurate; else it is float32."""
    fast, side = precision == slides.FAST, tile_px // files.recipe.shrink
    warning = ""
    if gpu and files.recipe.loader != "onnx" and has_cuda():
        try:
            return _tried(_on_gpu(files, fast, side), files, side)
        except HistonoteError:
            raise
        except Exception as error:  # too old for this torch, out of memory, or another user's
            warning = f"the GPU cannot run it ({_reason(error)}), so the CPU is used"
    try:
        encoder = _tried(LOADERS[files.recipe.loader](files, fast, side), files, side)
    except HistonoteError:
        raise
    except Exception as error:  # torch, timm and ONNX Runtime raise every kind
        cause = f"cannot be loaded, or cannot encode tiles of {tile_px} px ({_reason(error)})"
        raise InputError(files.name, cause, "check its files, and --tile-px") from error
    if fast and encoder.arithmetic == "float32" and not encoder.fallback:
        encoder = replace(encoder, fallback=_NO_INT8)
    return replace(encoder, warning=warning)


@functools.lru_cache(maxsize=2)  # an encoder and its selector
def kept_encoder(files: EncoderFiles, precision: str, tile_px: int, gpu: bool = True) -> Encoder:
    """`load_encoder`, once in each child process."""
    # A worker on another machine can have a cache of models of its own.
    here = files if files.path.exists() else find_encoder(files.name)
    if here.sha256 != files.sha256:
        raise InputError(
            files.name, "a worker has different weights for it", "fetch it again there"
        )
    return load_encoder(here, precision, tile_px, gpu)


def _tried(encoder: Encoder, files: EncoderFiles, side: int) -> Encoder:
    if encoder(np.full((1, side, side, 3), 255, np.uint8)).ndim != 2:
        raise InputError(files.name, "does not give a vector for each tile", "choose another model")
    return replace(encoder, side_px=side)


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())[:200].rstrip(".")


def _if_accurate(
    fast: Encoder,
    files: EncoderFiles,
    tiles: Tiles,
    reference: Features,
    exact: Callable[[], Encoder],
) -> Encoder:
    """`fast` if it agrees with float32 on this machine."""
    agreement = float(np.mean(cosine(fast(tiles), reference)))
    if agreement >= files.recipe.min_cosine:
        return fast
    cause = f"{fast.arithmetic} is inaccurate here (cosine {agreement:.3f})"
    return replace(exact(), fallback=cause)


def _resnet(files: EncoderFiles, fast: bool, side: int) -> Encoder:
    def exact() -> Encoder:
        return resnet.float32_encoder(resnet.read_weights(files), files.recipe)

    if not fast or (ranges := resnet_int8.ranges_of(files)) is None:
        return exact()
    tiles = synthetic_tiles(min(side, _CHECK_PX))

    def build() -> int8.Built:
        model = resnet_int8.build(resnet.read_weights(files), files.recipe, ranges)
        return int8.Built(model, exact()(tiles))

    sources = ("resnet.py", "resnet_int8.py", resnet_int8.RANGES_FILE)
    model, reference = int8.cached(files, tiles, sources, build)
    return _if_accurate(resnet_int8.encoder(model, files.recipe), files, tiles, reference, exact)


class _NoInt8Error(Exception):
    """Its text says why."""


def _transformer(files: EncoderFiles, fast: bool, side: int) -> Encoder:
    """A model of timm or transformers. Once its int8 form is cached, torch is not even imported."""

    def exact() -> Encoder:
        from histonote.slides.encoders import torch_models

        return torch_models.torch_encoder(torch_models.network(files), files.recipe, "cpu", False)

    if not fast:
        return exact()
    tiles = synthetic_tiles(side)
    build = functools.partial(_export, files, tiles)
    try:
        built = int8.cached(files, tiles, ("torch_models.py", "transformer_int8.py"), build)
    except _NoInt8Error as error:
        cause = str(error)
    else:
        quantised = replace(onnx_models.load(built.model, files.recipe), arithmetic="int8")
        return _if_accurate(quantised, files, tiles, built.reference, exact)
    return replace(exact(), fallback=cause)


def _export(files: EncoderFiles, tiles: Tiles) -> int8.Built:
    from histonote.slides.encoders import torch_models, transformer_int8

    network = torch_models.network(files)
    if not transformer_int8.is_mostly_linear(network):
        raise _NoInt8Error(_NO_INT8)
    try:
        model, reference = transformer_int8.export(
            network, torch_models.normalised(tiles, files.recipe)
        )
        onnx_models.open_session(model)
    except Exception as error:  # a layer that the exporter or ONNX Runtime does not know
        raise _NoInt8Error(f"it cannot be converted to int8 ({_reason(error)})") from error
    return int8.Built(model, reference.numpy())


def _on_gpu(files: EncoderFiles, fast: bool, side: int) -> Encoder:
    from histonote.slides.encoders import torch_models

    network = torch_models.network(files)
    exact = torch_models.torch_encoder(network, files.recipe, "cuda", half=False)
    if not fast:
        return exact
    half = torch_models.torch_encoder(network, files.recipe, "cuda", half=True)
    tiles = synthetic_tiles(side)
    return _if_accurate(half, files, tiles, exact(tiles), lambda: exact)


LOADERS: dict[str, Callable[[EncoderFiles, bool, int], Encoder]] = {
    "resnet18": _resnet,
    "simclr": _resnet,
    "timm": _transformer,
    "transformers": _transformer,
    "onnx": lambda files, fast, side: onnx_models.load(str(files.path), files.recipe),
}
"""For a CPU. Each takes the files, whether to be `fast`, and the side of the tiles."""
