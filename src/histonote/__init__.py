"""Lung pathology from whole-slide images and clinical notes. A research tool, not a medical device.

`__init__.pyi` lists the public API. Each name is imported on first use, so that work on text never
waits for torch.
"""

import os

import lazy_loader

# These libraries read the variables once, on import, and report usage unless they are set.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Otherwise transformers asks an online service to convert a model that has only .bin weights.
os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
