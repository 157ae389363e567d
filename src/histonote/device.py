"""What this machine offers to compute on."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def best_device() -> "torch.device":
    """CUDA where there is one. An empty `CUDA_VISIBLE_DEVICES` keeps the work on the CPU."""
    import torch

    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def usable_cores() -> int:
    """Those that this process may run on, which under a scheduler are not all of the machine's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
