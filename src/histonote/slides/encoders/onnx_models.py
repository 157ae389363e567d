"""ONNX Runtime: building a graph of our own, and running a user's ONNX file as an encoder."""

import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from histonote.errors import InputError, unreadable
from histonote.runtime import has_cuda
from histonote.slides.encoders.catalogue import Encode, Encoder, EncoderRecipe, Features, Tiles

if TYPE_CHECKING:
    import onnx
    import onnxruntime

TILES = "tiles"
"""The name of a graph's input, which is uint8 (tiles, side, side, channels)."""
CONTRIB = "com.microsoft"
"""The domain of ONNX Runtime's own operators."""
FLOAT = 1  # onnx.TensorProto.FLOAT, without the import
_TYPES = {"tensor(uint8)": np.uint8, "tensor(float16)": np.float16, "tensor(float)": np.float32}
_EXPORT = "export it with one input, of shape (tiles, 3, side, side) or (tiles, side, side, 3)"


class Graph:
    def __init__(self) -> None:
        import onnx

        opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid(CONTRIB, 1)]
        graph = onnx.helper.make_graph([], "encoder", [], [])
        self._model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def add(self, operator: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        """Add a node and return the name of its output. An input is such a name, or a constant."""
        import onnx

        graph, names = self._model.graph, []
        for value in inputs:
            if not isinstance(value, str):
                name = f"constant{len(graph.initializer)}"
                graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
            names.append(value if isinstance(value, str) else name)
        output = f"{operator}{len(graph.node)}"
        graph.node.append(onnx.helper.make_node(operator, names, [output], output, **attributes))
        return output

    def finish(self, features: str) -> bytes:
        import onnx

        graph, value = self._model.graph, onnx.helper.make_tensor_value_info
        graph.input.append(value(TILES, onnx.TensorProto.UINT8, ["tiles", "side", "side", None]))
        graph.output.append(value(features, onnx.TensorProto.FLOAT, ["tiles", "width"]))
        model: bytes = self._model.SerializeToString()
        return model


def open_session(
    model: bytes | str, providers: Sequence[str] = ("CPUExecutionProvider",)
) -> "onnxruntime.InferenceSession":
    """A session that computes on the thread that calls it. Several may call it at once."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # its errors are raised too
    return onnxruntime.InferenceSession(model, options, providers=list(providers))


def runner(model: bytes) -> Encode:
    """The function that a finished `Graph` computes."""
    return functools.partial(_run, open_session(model))


def _run(session: "onnxruntime.InferenceSession", tiles: Tiles) -> Features:
    features: Features = session.run(None, {TILES: tiles})[0]
    return features


def describe(path: Path) -> tuple[EncoderRecipe, list[Path]]:
    """The recipe that the model's input and metadata imply, and all the files of its weights."""
    import onnx

    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
    except OSError as error:
        raise unreadable(path, error) from error
    except Exception as error:  # protobuf's own, which depend on how it was built
        raise InputError(path, "is damaged, or is not an ONNX model", "export it again") from error
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    shape = [size.dim_value for value in inputs for size in value.type.tensor_type.shape.dim]
    if len(inputs) != 1 or len(shape) != 4 or 3 not in (shape[1], shape[3]):
        raise InputError(path, "its input is not a batch of RGB images", _EXPORT)
    side = {"input_px": shape[2], "tile_px": shape[2]} if shape[2] > 0 else {}
    recipe = EncoderRecipe("onnx", **(_metadata(path, model) | side))
    return recipe, [path, *sorted(_beside(path, name) for name in set(_data_files(model)))]


def _metadata(path: Path, model: "onnx.ModelProto") -> dict[str, Any]:
    stated = {entry.key: entry.value for entry in model.metadata_props}
    values: dict[str, Any] = {}
    try:
        for key, name in {"mean": "mean", "std": "deviation"}.items():
            if key in stated:
                values[name] = tuple(map(float, np.broadcast_to(json.loads(stated[key]), 3)))
        if "mpp" in stated:
            values["mpp"] = float(stated["mpp"])
    except (TypeError, ValueError) as error:
        remedy = "write mean and std like [0.5, 0.5, 0.5], and mpp as one number"
        raise InputError(path, "its metadata cannot be read", remedy) from error
    return values


def _data_files(message: Any) -> Iterator[str]:
    """The files that tensors name, be they weights, attributes, or in a subgraph or function."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _data_files(part)


def _beside(path: Path, name: str) -> Path:
    """A model must not read files outside its own folder."""
    if Path(name).name != name:
        cause = f"takes weights from {name[:80]!r}, which is not a file beside it"
        raise InputError(path, cause, "export it with its data in the same folder")
    file, folders = path.with_name(name), (path.parent.resolve(), path.resolve().parent)
    if file.resolve().parent not in folders:  # in the hub's cache, both are links into one folder
        raise InputError(file, "is a link to another folder", "copy the file here")
    return file


def load(model: str | bytes, recipe: EncoderRecipe) -> Encoder:
    """A user's file, which runs on CUDA where it can, or the bytes of an int8 transformer."""
    import onnxruntime

    providers = ["CPUExecutionProvider"]
    offered = onnxruntime.get_available_providers()
    if isinstance(model, str) and "CUDAExecutionProvider" in offered and has_cuda():
        providers.insert(0, "CUDAExecutionProvider")
    session = open_session(model, providers)
    [wanted], output = session.get_inputs(), session.get_outputs()[0].name
    if wanted.type not in _TYPES:
        raise TypeError(f"its input is a {wanted.type}, not float or uint8")

    def encode(tiles: Tiles) -> Features:
        images = prepared(tiles, recipe, _TYPES[wanted.type])
        if wanted.shape[1] == 3:
            images = np.ascontiguousarray(images.transpose(0, 3, 1, 2))
        return _pooled(session.run([output], {wanted.name: images})[0])

    return Encoder(encode, step=wanted.shape[0] if isinstance(wanted.shape[0], int) else 1)


def prepared(tiles: Tiles, recipe: EncoderRecipe, kind: type) -> NDArray[Any]:
    """Resized and cropped as the recipe says, and normalised unless `kind` is uint8."""
    if recipe.input_px:
        start, side = recipe.border_px, recipe.input_px + 2 * recipe.border_px
        if side != tiles.shape[1]:
            method = Image.Resampling[recipe.interpolation.upper()]
            tiles = np.array([Image.fromarray(tile).resize((side, side), method) for tile in tiles])
        tiles = tiles[:, start : side - start, start : side - start]
    if kind is np.uint8:
        return tiles
    mean, deviation = (255 * np.array(v, np.float32) for v in (recipe.mean, recipe.deviation))
    return ((tiles - mean) / deviation).astype(kind)


def _pooled(values: NDArray[Any]) -> Features:
    """The first of a transformer's tokens, or the mean of a convolutional network's map."""
    if values.ndim == 3:
        values = values[:, 0]
    elif values.ndim == 4:
        values = values.mean(axis=(2, 3), dtype=np.float32)
    return values.astype(np.float32)
