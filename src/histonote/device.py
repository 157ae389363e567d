"""What this machine offers to compute on."""

import contextlib
import ctypes
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

_CGROUP = Path("/sys/fs/cgroup")
# The time that a container may compute in each period, and that period: in cgroups 2 and 1.
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def best_device() -> "torch.device":
    """CUDA where there is one. An empty `CUDA_VISIBLE_DEVICES` keeps the work on the CPU."""
    import torch

    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_cuda() -> bool:
    """Whether torch finds a GPU. It is imported only where NVIDIA's driver is installed."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return False
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return best_device().type == "cuda"


def usable_cores() -> int:
    """Under a scheduler or in a container, these are not all of the machine's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_quotas()])


def _quotas() -> Iterator[int]:
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # no limit reads as "max" or as -1
            text = " ".join((_CGROUP / name).read_text() for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                yield math.ceil(quota / period)
