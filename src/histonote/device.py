"""Where tensors are computed."""

import torch


def best_device() -> torch.device:
    """CUDA where there is one. An empty `CUDA_VISIBLE_DEVICES` keeps the work on the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
