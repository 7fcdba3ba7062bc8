"""Simulate training batches, always on the CPU, so that a seed gives the same data on any device."""

import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from threadpoolctl import threadpool_limits
from torch.utils.data import DataLoader, default_convert


def spare_cores(busy: int) -> int:
    """Return the cores left for workers. They are forked to share a stored set, which needs Linux."""
    return max(len(os.sched_getaffinity(0)) - busy, 0) if sys.platform == "linux" else 0


def made_ahead(make: Callable[[int], Any], steps: range, workers: int, pinned: bool) -> Iterator[Any]:
    """Yield `make(step)` for each step in order, as tensors, from processes that work beside the training.

    Threads would not do, because simulating counted electrons holds Python's lock most of the time.
    """
    workers = min(workers, len(steps))
    # With no batch size, the loader hands each of its items, a step, to `collate_fn` alone.
    return iter(
        DataLoader(
            steps,  # type: ignore[arg-type]
            batch_size=None,
            collate_fn=lambda step: default_convert(make(step)),  # type: ignore[arg-type]
            num_workers=workers,
            pin_memory=pinned,
            multiprocessing_context="fork" if workers else None,
            worker_init_fn=lambda worker: threadpool_limits(1),
        )
    )
