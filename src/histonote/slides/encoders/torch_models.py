"""Encoders that run under torch: those of timm and transformers, and all on CUDA."""

import contextlib
import json
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from histonote.errors import InputError, missing_extra
from histonote.io import hub
from histonote.slides.encoders import resnet
from histonote.slides.encoders.catalogue import CUDA_BATCH, Encoder, EncoderRecipe, Features, Tiles
from histonote.slides.encoders.resolve import EncoderFiles


class _Network(nn.Module):
    """A model and its pooling. Normalised images (tiles, 3, side, side) become (tiles, width)."""

    def __init__(self, model: nn.Module, features: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self.features = model, features
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return self.features(images)


def network(files: EncoderFiles) -> nn.Module:
    """On the CPU, in float32."""
    builders = {"timm": _timm_network, "transformers": _transformers_network}
    return builders.get(files.recipe.loader, _resnet_network)(files)


def torch_encoder(network: nn.Module, recipe: EncoderRecipe, device: str, half: bool) -> Encoder:
    cuda = device == "cuda"
    network.to(device)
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
            images = normalised(pixels.to(device, non_blocking=True), recipe)
            with torch.autocast(device, torch.float16, enabled=half):
                features: Tensor = network(images)
        # Outside the lock, so that the next batch is queued while this one is awaited.
        return features.float().cpu().numpy().copy()

    return Encoder(encode, CUDA_BATCH if cuda else 1, "float16" if half else "float32")


def normalised(tiles: Tiles | Tensor, recipe: EncoderRecipe) -> Tensor:
    """The images that the network takes, on the device that the tiles are on."""
    images = _fitted(torch.as_tensor(tiles).permute(0, 3, 1, 2).float(), recipe)
    mean, deviation = (
        255 * images.new_tensor(values).view(3, 1, 1) for values in (recipe.mean, recipe.deviation)
    )
    return (images - mean) / deviation


def _fitted(images: Tensor, recipe: EncoderRecipe) -> Tensor:
    if recipe.input_px is None:
        return images
    start, side = recipe.border_px, recipe.input_px + 2 * recipe.border_px
    if images.shape[-1] != side:
        images = functional.interpolate(images, side, mode=recipe.interpolation, antialias=True)
    return images[..., start : side - start, start : side - start].clamp(0, 255)


def _timm_network(files: EncoderFiles) -> nn.Module:
    folder, recipe = files.path, files.recipe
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

    def features(images: Tensor) -> Tensor:
        if recipe.patches_from is None:
            return _pooled(model(images), class_token=True)
        tokens = model.forward_features(images)
        return torch.cat([tokens[:, 0], tokens[:, recipe.patches_from :].mean(dim=1)], dim=1)

    return _Network(model, features)


def _transformers_network(files: EncoderFiles) -> nn.Module:
    import transformers

    folder = files.path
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
    model = getattr(model, "vision_model", model)  # CLIP has text too
    model.config.mask_ratio = 0.0  # a masked autoencoder would hide patches at random
    names = [name for name, _ in model.named_parameters()]
    class_token = any(name.endswith(("cls_token", "class_embedding")) for name in names)
    return _Network(
        model, lambda images: _pooled(model(pixel_values=images).last_hidden_state, class_token)
    )


def _pooled(values: Tensor, class_token: bool) -> Tensor:
    if values.ndim == 4:  # (tiles, width, rows, columns)
        return values.mean(dim=(2, 3))
    if values.ndim == 3:  # (tiles, tokens, width)
        return values[:, 0] if class_token else values.mean(dim=1)
    return values


@dataclass
class TorchLayers:
    """The layers of `resnet.features`."""

    convolutions: nn.ModuleDict
    images: Tensor

    def stem(self, conv: resnet.Conv) -> Tensor:
        return functional.max_pool2d(self.conv(conv, self.images, relu=True), 3, 2, padding=1)

    def conv(self, conv: resnet.Conv, x: Tensor, relu: bool) -> Tensor:
        x = self.convolutions[conv.name.replace(".", "_")](x)
        if conv.instance_norm:
            x = functional.instance_norm(x, eps=resnet.EPSILON)
        return x.relu_() if relu else x

    def join(self, block: str, residual: Tensor, skip: Tensor) -> Tensor:
        return (residual + skip).relu_()

    def mean(self, x: Tensor) -> Tensor:
        return x.float().mean(dim=(2, 3))

    def deviation(self, x: Tensor) -> Tensor:
        return x.float().std(dim=(2, 3), correction=0)


def _resnet_network(files: EncoderFiles) -> nn.Module:
    weights, convolutions = resnet.read_weights(files), nn.ModuleDict()
    for name, conv in weights.items():
        outputs, inputs, kernel, _ = conv.weight.shape
        layer = nn.Conv2d(inputs, outputs, kernel, conv.stride, conv.padding, device="meta")
        layer.weight = nn.Parameter(torch.tensor(conv.weight).to(memory_format=torch.channels_last))
        layer.bias = nn.Parameter(torch.tensor(conv.bias))
        convolutions[name.replace(".", "_")] = layer

    def features(images: Tensor) -> Tensor:
        layers = TorchLayers(convolutions, images)
        return torch.cat(resnet.features(layers, weights, files.recipe.layout), dim=1)

    return _Network(convolutions, features)
