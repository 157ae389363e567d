"""Makers of the extraction tests' encoders and slides, and faults to run in the child process."""

import dataclasses
import faulthandler
import os
import signal
import string
import time

import numpy as np
import onnx
import tifffile

from histonote.io.storage import atomic_path
from histonote.slides.workers import make_bag


def write_onnx(path, shape=("n", "s", "s", 3), kind=onnx.TensorProto.UINT8, **metadata):
    """A model whose features are the mean of each channel of its input."""
    helper, axes = onnx.helper, [2, 3] if shape[1] == 3 else [1, 2]
    nodes = [
        helper.make_node("Cast", ["in"], ["real"], to=onnx.TensorProto.FLOAT),
        helper.make_node("ReduceMean", ["real"], ["out"], axes=axes, keepdims=0),
    ]
    inputs = [helper.make_tensor_value_info("in", kind, shape)]
    outputs = [helper.make_tensor_value_info("out", onnx.TensorProto.FLOAT, None)]
    graph = helper.make_graph(nodes, "colour", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def write_tissue(path, seed=0, mpp=0.5):
    """Two by two tiles of grainy pink. All seeds give files of one size."""
    grain = np.random.default_rng(seed).integers(-20, 20, (32, 32, 3))
    pixels = (grain + np.array([220, 140, 190])).astype(np.uint8).repeat(14, 0).repeat(14, 1)
    scale = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, pixels, tile=(224, 224), metadata=None, **scale)
    return path


def crash(*_):
    faulthandler.disable()
    os.kill(os.getpid(), signal.SIGSEGV)


def faulty_make_bag(job, progress):
    """As a native reader would, it crashes or hangs on slides that are named so."""
    if job.slide_id == "crash":
        crash()
    if job.slide_id == "hang":
        with atomic_path(job.bag) as temporary:
            temporary.write_bytes(b"half a bag")
            job.path.with_suffix(".pid").write_text(str(os.getpid()))
            time.sleep(600)
    return make_bag(job, progress)


def make_bag_naming_its_gpu(job, progress):
    warning = f"on GPU {os.environ['CUDA_VISIBLE_DEVICES']}"
    return dataclasses.replace(make_bag(job, progress), warnings=(warning,))


def contents(folder):
    """The bytes of every file below `folder`, hidden ones too."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def wait_for(condition, limit_s=120):
    deadline = time.monotonic() + limit_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def write_tiny_bert(folder, words=()):
    """A tiny random BERT with a cased vocabulary and no tokenizer settings."""
    import torch
    from transformers import BertConfig, BertModel

    letters = string.ascii_letters + string.digits + "é"
    pieces = [*letters, *string.punctuation, *(f"##{letter}" for letter in letters), *words]
    vocabulary = list(dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces]))
    (folder / "vocab.txt").write_text("\n".join(vocabulary), encoding="utf-8")
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=48,
    )
    BertModel(config).save_pretrained(folder)
    return folder
