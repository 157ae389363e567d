"""The int8 encoder on this machine: built once, cached, and checked each time that it is loaded."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import json
import os
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from histonote.errors import InputError
from histonote.files import atomic_path, prepare_folder
from histonote.slides.encoders import graphs
from histonote.slides.encoders.encoder import Encoder, Features, Tiles
from histonote.slides.encoders.finding import EncoderFiles
from histonote.slides.encoders.resnet import architecture, float32, int8
from histonote.slides.encoders.self_check import MIN_COSINE, cosine, made_tiles

RANGES_FILE = "ranges.json"
_CHECK_PX = 224


class _Built(NamedTuple):
    model: bytes
    reference: Features
    """What float32 gives for the made tiles."""


def has_ranges(files: EncoderFiles) -> bool:
    return bool(_ranges()["encoder_sha256"] == files.sha256)


def checked_encoder(files: EncoderFiles, tile_px: int) -> Encoder:
    """The int8 encoder if it agrees with float32 here, and else the float32 one.

    One home folder can serve machines with different processors. So neither the verdict nor ONNX
    Runtime's optimised graph is cached, only a model that is right for any of them.
    """
    made = made_tiles(min(tile_px, _CHECK_PX))
    path = _cache_path(made)
    built = _read(path) or _build(files, made, path)
    run = graphs.runner(built.model)
    encoder = Encoder(lambda tiles: run(int8.windows(tiles, files.recipe)), arithmetic="int8")
    agreement = float(np.mean(cosine(encoder(made), built.reference)))
    if agreement >= MIN_COSINE:
        return encoder
    exact = float32.encoder(architecture.read_weights(files), files.recipe)
    return dataclasses.replace(exact, fallback=f"int8 is inaccurate here (cosine {agreement:.3f})")


@functools.cache
def _ranges() -> dict[str, Any]:
    return dict(json.loads(resources.files(__package__).joinpath(RANGES_FILE).read_bytes()))


def _cache_path(tiles: Tiles) -> Path:
    """Named after all that makes the model, so that no upgrade finds an older one's."""
    digest = hashlib.sha256(tiles.tobytes() + json.dumps(_ranges()).encode())
    for module in (architecture, float32, graphs, int8):
        digest.update(inspect.getsource(module).encode())
    home = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    return Path(home, "histonote", f"resnet18-int8-{digest.hexdigest()[:16]}.safetensors")


def _read(path: Path) -> _Built | None:
    """None if it is missing or damaged."""
    with contextlib.suppress(OSError, KeyError, safetensors.SafetensorError):
        arrays = safetensors.numpy.load_file(path)
        built = _Built(arrays["model"].tobytes(), arrays["reference"])
        if arrays["sha256"].tobytes() == _sha256(built):
            return built
    return None


def _build(files: EncoderFiles, tiles: Tiles, path: Path) -> _Built:
    weights = architecture.read_weights(files)
    ranges = {name: np.array(values) for name, values in _ranges()["ranges"].items()}
    reference = float32.encoder(weights, files.recipe)(tiles)
    built = _Built(int8.build(weights, files.recipe, ranges), reference)
    arrays: dict[str, Any] = {
        "model": np.frombuffer(built.model, np.uint8),
        "reference": reference,
        "sha256": np.frombuffer(_sha256(built), np.uint8),
    }
    with contextlib.suppress(InputError):  # without a cache it is built each time
        prepare_folder(path.parent)
        with atomic_path(path) as temporary:
            temporary.write_bytes(safetensors.numpy.save(arrays))
    return built


def _sha256(built: _Built) -> bytes:
    return hashlib.sha256(built.model + built.reference.tobytes()).digest()
