"""Writing an ONNX graph one operator at a time, and running it."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from histonote.slides.encoders.encoder import Encode, Features, Tiles

if TYPE_CHECKING:
    import onnxruntime

TILES = "tiles"
"""The name of a graph's input, which is uint8 (tiles, side, side, channels)."""
CONTRIB = "com.microsoft"
"""The domain of ONNX Runtime's own operators."""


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
