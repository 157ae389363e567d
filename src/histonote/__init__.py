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
    from histonote.cohorts.building import build_cohort
    from histonote.errors import HistonoteError, InputError
    from histonote.evaluation.auditing import audit
    from histonote.evaluation.scoring import evaluate
    from histonote.labels import Label
    from histonote.mil.training import train
    from histonote.reports.labelling import label
    from histonote.reports.reading import label_text
    from histonote.review.server import serve_review
    from histonote.scheme import load_scheme
    from histonote.slides.extraction import extract
    from histonote.slides.fetching import fetch
    from histonote.text.detection import find_headings, find_sections, sections
    from histonote.text.headings import Heading
    from histonote.text.scoring import evaluate_tagger
    from histonote.text.tagger.bert.training import train_tagger
    from histonote.text.titles.survey import titles
    from histonote.workflows.ablation import ablate
    from histonote.workflows.chain.running import run
    from histonote.workflows.demo.running import demo
    from histonote.workflows.inference import predict

__all__ = [
    "Heading",
    "HistonoteError",
    "InputError",
    "Label",
    "ablate",
    "audit",
    "build_cohort",
    "demo",
    "evaluate",
    "evaluate_tagger",
    "extract",
    "fetch",
    "find_headings",
    "find_sections",
    "label",
    "label_text",
    "load_scheme",
    "predict",
    "run",
    "sections",
    "serve_review",
    "titles",
    "train",
    "train_tagger",
]

_HOMES = {
    "Heading": "text.headings",
    "HistonoteError": "errors",
    "InputError": "errors",
    "Label": "labels",
    "ablate": "workflows.ablation",
    "audit": "evaluation.auditing",
    "build_cohort": "cohorts.building",
    "demo": "workflows.demo.running",
    "evaluate": "evaluation.scoring",
    "evaluate_tagger": "text.scoring",
    "extract": "slides.extraction",
    "fetch": "slides.fetching",
    "find_headings": "text.detection",
    "find_sections": "text.detection",
    "label": "reports.labelling",
    "label_text": "reports.reading",
    "load_scheme": "scheme",
    "predict": "workflows.inference",
    "run": "workflows.chain.running",
    "sections": "text.detection",
    "serve_review": "review.server",
    "titles": "text.titles.survey",
    "train": "mil.training",
    "train_tagger": "text.tagger.bert.training",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
