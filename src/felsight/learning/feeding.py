"""Simulate training batches, always on the CPU, so that a seed gives the same data on any device."""

import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from threadpoolctl import threadpool_limits
from torch.utils.data import DataLoader, Dataset


class _Batches(Dataset):
    def __init__(self, make: Callable[[int], Any]) -> None:
        self._make = make

    def __getitem__(self, step: int) -> Any:
        return self._make(step)


def spare_cores(busy: int) -> int:
    """Return the cores left for workers. They are forked to share a stored set, which needs Linux."""
    return max(len(os.sched_getaffinity(0)) - busy, 0) if sys.platform == "linux" else 0


def made_ahead(make: Callable[[int], Any], steps: range, workers: int, pinned: bool) -> Iterator[Any]:
    """Yield `make(step)` for each step in order, as tensors, from processes that work beside the training.

    Threads would not do, because simulating counted electrons holds Python's lock most of the time.
    """
    workers = min(workers, len(steps))
    return iter(
        DataLoader(
            _Batches(make),
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            pin_memory=pinned,
            multiprocessing_context="fork" if workers else None,
            worker_init_fn=lambda worker: threadpool_limits(1),
        )
    )
