"""Frozen encoders: RGB tiles in, one row of features a tile out."""

import contextlib
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import nn

from histonote.device import best_device
from histonote.errors import InputError
from histonote.slides import defaults
from histonote.slides.resnet import ResNet18

log = logging.getLogger(__name__)

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
_WEIGHTS_FILE = "model.safetensors"


class Encoder:
    def __init__(
        self, network: nn.Module, mean: tuple[float, ...], deviation: tuple[float, ...]
    ) -> None:
        """`mean` and `deviation` normalise RGB in 0 to 1."""
        self.device = best_device()
        self._network = network.eval().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._mean = 255 * torch.tensor(mean, device=self.device)
        self._deviation = 255 * torch.tensor(deviation, device=self.device)

    @torch.inference_mode()
    def __call__(self, tiles: NDArray[np.uint8]) -> NDArray[np.float32]:
        """(N, height, width, 3) becomes (N, features)."""
        pixels = torch.from_numpy(tiles).to(self.device).float()
        images = pixels.sub_(self._mean).div_(self._deviation).permute(0, 3, 1, 2)
        # Left alone, cuDNN rounds convolutions to TF32, and features would depend on the machine.
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            features: NDArray[np.float32] = self._network(images).cpu().numpy()
        return features


def _imagenet_resnet18() -> Encoder:
    path = _hub_weights(defaults.ENCODER)
    with torch.device("meta"):
        network = ResNet18()
    try:
        weights = safetensors.torch.load_file(path)
        body = {name: tensor for name, tensor in weights.items() if not name.startswith("fc.")}
        network.load_state_dict(body, assign=True)
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        remedy = f"delete {path.parents[2]} to download them again"
        raise InputError(path, "the encoder's weights are damaged", remedy) from error
    return Encoder(network, _IMAGENET_MEAN, _IMAGENET_DEVIATION)


def _hub_weights(repository: str) -> Path:
    """The cached weights. The hub is contacted only if they are not in the cache."""
    from huggingface_hub import hf_hub_download

    with contextlib.suppress(FileNotFoundError):
        return Path(hf_hub_download(repository, _WEIGHTS_FILE, local_files_only=True))
    log.info("Downloading the weights of %s; this happens once.", repository)
    try:
        return Path(hf_hub_download(repository, _WEIGHTS_FILE))
    except Exception as error:  # the kinds depend on the hub's choice of HTTP client
        cause = f"its weights are not cached and could not be downloaded ({type(error).__name__})"
        remedy = "connect once, or copy the Hugging Face cache from a machine that has them"
        raise InputError(repository, cause, remedy) from error


ENCODERS: dict[str, Callable[[], Encoder]] = {defaults.ENCODER: _imagenet_resnet18}
