"""Int8 encoders on a CPU: built once, kept in a cache, and checked against float32 at each load.

One home folder can serve machines with different processors. So neither the check's verdict nor
ONNX Runtime's optimised graph is cached, only a model that is right for any of them.
"""

import contextlib
import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from histonote.errors import InputError
from histonote.io.storage import atomic_path, cache_folder, locked, prepare_folder
from histonote.slides.encoders.catalogue import Features, Tiles
from histonote.slides.encoders.resolve import EncoderFiles


class Built(NamedTuple):
    model: bytes
    """An ONNX model."""
    reference: Features
    """What float32 gives for the tiles of the check."""


def cached(
    files: EncoderFiles, tiles: Tiles, sources: Iterable[str], build: Callable[[], Built]
) -> Built:
    """What `build` returns, which is called only if the cache lacks it.

    `sources` name the files beside this one that shape the model. They go into the cached file's
    name, so that no release finds another's.
    """
    digest = hashlib.sha256(f"{files.sha256} {files.recipe}".encode() + tiles.tobytes())
    for source in ("int8.py", "onnx_models.py", *sources):
        digest.update(Path(__file__).with_name(source).read_bytes())
    path = cache_folder() / f"int8-{digest.hexdigest()[:16]}.safetensors"
    if built := read(path):
        return built
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(InputError):  # without a cache it is built each time
            prepare_folder(path.parent)
            stack.enter_context(locked(path))  # of a cluster's workers, one builds it
        return read(path) or _write(path, build())


def read(path: Path) -> Built | None:
    """None if it is missing or damaged."""
    with contextlib.suppress(OSError, KeyError, safetensors.SafetensorError):
        arrays = safetensors.numpy.load_file(path)
        built = Built(arrays["model"].tobytes(), arrays["reference"])
        if arrays["sha256"].tobytes() == _sha256(built):
            return built
    return None


def _write(path: Path, built: Built) -> Built:
    arrays: dict[str, Any] = {
        "model": np.frombuffer(built.model, np.uint8),
        "reference": np.ascontiguousarray(built.reference),
        "sha256": np.frombuffer(_sha256(built), np.uint8),
    }
    with contextlib.suppress(InputError), atomic_path(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(arrays))
    return built


def _sha256(built: Built) -> bytes:
    digest = hashlib.sha256(built.model)
    digest.update(built.reference.tobytes())
    return digest.digest()


def weight_steps(weight: NDArray[Any]) -> NDArray[Any]:
    """What an integer weight of 1 stands for, for each output. `weight` is (outputs, inputs, ...).

    Without VNNI, x86 adds the products of two neighbouring inputs in 16 bits. The sum saturates
    unless the two weights add up to 128 at most, and rounding can add 1 to each.
    """
    pairs = weight[:, :-1:2] + weight[:, 1::2]
    largest = [np.abs(values).reshape(len(weight), -1).max(axis=1) for values in (weight, pairs)]
    steps: NDArray[Any] = np.maximum(*largest) / 126
    return steps
