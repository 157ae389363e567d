"""Encoders that run under torch: those of timm and transformers, and all on CUDA."""

import contextlib
import json
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from histonote.errors import InputError, missing_extra
from histonote.io import hub
from histonote.slides.encoders.catalogue import CUDA_BATCH, Encoder, EncoderRecipe, Features, Tiles
from histonote.slides.encoders.resnet import EPSILON, Conv, Weights, last_map

Network = Callable[[Tensor], Tensor]
"""Normalised images (tiles, 3, side, side) become (tiles, width)."""


def torch_encoder(
    network: Network, recipe: EncoderRecipe, device: torch.device, half: bool
) -> Encoder:
    """`network` is on `device` already."""
    mean, deviation = (
        255 * torch.tensor(values, device=device).view(3, 1, 1)
        for values in (recipe.mean, recipe.deviation)
    )
    cuda = device.type == "cuda"
    # Threads read and pin their tiles side by side, and take turns on the device.
    turn = threading.Lock() if cuda else contextlib.nullcontext()
    # Left alone, cuDNN rounds float32 to TF32, and picks among kernels that sum in any order.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True

    @torch.inference_mode()
    def encode(tiles: Tiles) -> Features:
        torch.set_num_threads(1)  # OpenMP keeps this number for each thread
        pixels = torch.empty(tiles.shape, dtype=torch.uint8, pin_memory=cuda)
        pixels.numpy()[...] = tiles
        with turn:
            images = pixels.to(device, non_blocking=True).permute(0, 3, 1, 2).float()
            images = (_fitted(images, recipe) - mean) / deviation
            with torch.autocast(device.type, torch.float16, enabled=half):
                features = network(images)
        # Outside the lock, so that the next batch is queued while this one is awaited.
        return features.float().cpu().numpy().copy()

    return Encoder(encode, CUDA_BATCH if cuda else 1, "float16" if half else "float32")


def _fitted(images: Tensor, recipe: EncoderRecipe) -> Tensor:
    if recipe.input_px is None:
        return images
    start, side = recipe.border_px, recipe.input_px + 2 * recipe.border_px
    if images.shape[-1] != side:
        images = functional.interpolate(images, side, mode=recipe.interpolation, antialias=True)
    return images[..., start : side - start, start : side - start].clamp(0, 255)


def timm_network(folder: Path, recipe: EncoderRecipe, device: torch.device) -> Network:
    try:
        import timm
    except Exception as error:  # a torchvision that does not match torch raises RuntimeError
        if isinstance(error, ModuleNotFoundError):
            raise missing_extra("--encoder", "timm") from error
        cause = f"cannot be imported ({type(error).__name__})"
        raise InputError("timm", cause, "install the torchvision of your torch") from error

    layers = {"SwiGLUPacked": timm.layers.SwiGLUPacked, "SiLU": torch.nn.SiLU}
    arguments = {name: layers.get(value, value) for name, value in recipe.arguments.items()}
    # Asked for no classifier at once, timm would leave any weight that the file lacks at random.
    model = timm.create_model(f"local-dir:{folder}", pretrained=True, **arguments)
    model.reset_classifier(0)
    model.eval().to(device)

    def network(images: Tensor) -> Tensor:
        if recipe.patches_from is None:
            return _pooled(model(images), class_token=True)
        tokens = model.forward_features(images)
        return torch.cat([tokens[:, 0], tokens[:, recipe.patches_from :].mean(dim=1)], dim=1)

    return network


def transformers_network(folder: Path, recipe: EncoderRecipe, device: torch.device) -> Network:
    import transformers

    # It would report the classifier that is left out, and the pooler that is not used.
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    loaded: Any = transformers.AutoModel.from_pretrained(
        folder,
        config=hub.safe_config(json.loads((folder / hub.CONFIG_FILE).read_bytes())),
        dtype=torch.float32,
        local_files_only=True,
        output_loading_info=True,
        trust_remote_code=False,
        weights_only=True,
    )
    model, report = loaded
    if missing := sorted(name for name in report["missing_keys"] if "pooler" not in name):
        raise InputError(folder, f"its weights lack {missing[0]}", "copy the model again")
    model = getattr(model, "vision_model", model).eval().to(device)  # CLIP has text too
    model.config.mask_ratio = 0.0  # a masked autoencoder would hide patches at random
    names = [name for name, _ in model.named_parameters()]
    class_token = any(name.endswith(("cls_token", "class_embedding")) for name in names)
    return lambda images: _pooled(model(pixel_values=images).last_hidden_state, class_token)


def _pooled(values: Tensor, class_token: bool) -> Tensor:
    if values.ndim == 4:  # (tiles, width, rows, columns)
        return values.mean(dim=(2, 3))
    if values.ndim == 3:  # (tiles, tokens, width)
        return values[:, 0] if class_token else values.mean(dim=1)
    return values


Parameters = Mapping[str, tuple[Tensor, Tensor]]


@dataclass
class TorchLayers:
    parameters: Parameters
    images: Tensor

    def stem(self, conv: Conv) -> Tensor:
        return functional.max_pool2d(self.conv(conv, self.images, relu=True), 3, 2, padding=1)

    def conv(self, conv: Conv, x: Tensor, relu: bool) -> Tensor:
        weight, bias = self.parameters[conv.name]
        x = functional.conv2d(x, weight, bias, conv.stride, conv.padding)
        if conv.instance_norm:
            x = functional.instance_norm(x, eps=EPSILON)
        return x.relu_() if relu else x

    def join(self, block: str, residual: Tensor, skip: Tensor) -> Tensor:
        return (residual + skip).relu_()


def to_device(weights: Weights, device: torch.device) -> Parameters:
    return {
        name: (
            torch.tensor(conv.weight).to(device, memory_format=torch.channels_last),
            torch.tensor(conv.bias, device=device),
        )
        for name, conv in weights.items()
    }


def resnet_network(weights: Weights, device: torch.device) -> Network:
    parameters = to_device(weights, device)
    return lambda images: last_map(TorchLayers(parameters, images), weights).float().mean((2, 3))
