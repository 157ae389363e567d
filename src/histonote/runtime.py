"""What a long job needs while it runs: a device, threads, and a way to report progress."""

import contextlib
import ctypes
import logging
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)

_CGROUP = Path("/sys/fs/cgroup")
# The time that a container may compute in each period, and that period: in cgroups 2 and 1.
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def best_device() -> "torch.device":
    """CUDA where it works. An empty `CUDA_VISIBLE_DEVICES` keeps the work on the CPU."""
    import torch

    if torch.cuda.is_available():
        try:
            torch.ones(1, device="cuda").add(1).item()
        except (RuntimeError, AssertionError):  # too old for this torch, full, or another user's
            log.warning("The GPU cannot be used, so the work is done on the CPU.")
        else:
            return torch.device("cuda")
    return torch.device("cpu")


def has_cuda() -> bool:
    """Whether torch finds a GPU. It is imported only where NVIDIA's driver is installed."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return False
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()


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


Progress = Callable[[str, int, int | None], None]
"""Called with what is being counted, how many are done, and the total where it is known.

Tasks nest. One that is given up, such as a damaged slide's, ends when an outer one moves on.
"""


def silent(task: str, done: int, total: int | None) -> None:
    """The default `Progress`."""


_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_ahead(
    pool: Executor, work: Callable[[_Item], _Result], items: Iterable[_Item], ahead: int
) -> Iterator[_Result]:
    """`pool.map` with at most `ahead` items in hand. That submits all of them at once."""
    pending: deque[Future[_Result]] = deque()
    for item in items:
        if len(pending) == ahead:
            yield pending.popleft().result()
        pending.append(pool.submit(work, item))
    while pending:
        yield pending.popleft().result()
