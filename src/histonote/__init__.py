"""Lung pathology from whole-slide images and clinical notes. A research tool, not a medical device.

The names in `__all__` are the public API. Each is imported on first use, so that work on text
never waits for torch.
"""

import importlib
import os
from typing import TYPE_CHECKING

# These libraries read the variables once, on import, and report usage unless they are set.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Otherwise transformers asks an online service to convert a model that has only .bin weights.
os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"

__version__ = "0.1.0"

if TYPE_CHECKING:
    from histonote.errors import HistonoteError, InputError
    from histonote.evaluation.scoring import evaluate
    from histonote.mil.training import train
    from histonote.slides.extraction import extract
    from histonote.text.detection import find_headings, sections
    from histonote.text.headings import Heading
    from histonote.workflows.ablation import ablate
    from histonote.workflows.chain.running import run
    from histonote.workflows.demo.running import demo
    from histonote.workflows.inference import predict

__all__ = [
    "Heading",
    "HistonoteError",
    "InputError",
    "ablate",
    "demo",
    "evaluate",
    "extract",
    "find_headings",
    "predict",
    "run",
    "sections",
    "train",
]

_HOMES = {
    "Heading": "text.headings",
    "HistonoteError": "errors",
    "InputError": "errors",
    "ablate": "workflows.ablation",
    "demo": "workflows.demo.running",
    "evaluate": "evaluation.scoring",
    "extract": "slides.extraction",
    "find_headings": "text.detection",
    "predict": "workflows.inference",
    "run": "workflows.chain.running",
    "sections": "text.detection",
    "train": "mil.training",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
