"""Who works through the blocks that are ready: this process, and workers once there is a backlog."""

import math
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from felsight.core.analysis import Analysis, Plan, Sums, batch_shots, process
from felsight.core.batch import Batch
from felsight.core.findings import Quantities
from felsight.run.workers import Task, Workers

# Fewer shots than this are not worth the sending of the analysis to a worker.
_FEWEST_SHOTS_A_TASK = 64


def _numbered(number: int, analysis: Analysis, batch: Batch) -> tuple[int, tuple[Sums, Quantities]]:
    return number, process(analysis, batch)


@dataclass(frozen=True)
class Crew:
    size: int = 1
    # Gives the tasks' answers in any order. None without workers.
    do: Callable[[Iterable[Task]], Iterator[Any]] | None = None

    def batches(self, shots: Batch, block: int) -> list[Batch]:
        """Whole blocks, in batches of which each worker gets one if there are enough."""
        size = batch_shots(shots.data.shape[1:], block)
        if self.do:
            share = max(len(shots) / self.size, _FEWEST_SHOTS_A_TASK)
            size = min(size, math.ceil(share / block) * block)
        first = shots.index[0] - shots.index[0] % block
        edges = [0, *(np.flatnonzero(np.diff((shots.index - first) // size)) + 1), len(shots)]
        return [shots[start:stop] for start, stop in pairwise(edges)]

    def process(self, analysis: Analysis, batches: list[Batch]) -> list[tuple[Sums, Quantities]]:
        if self.do is None or len(batches) == 1:
            return [process(analysis, batch) for batch in batches]
        done = dict(
            self.do(partial(_numbered, number, analysis, batch) for number, batch in enumerate(batches))
        )
        return [done[number] for number in range(len(batches))]


@contextmanager
def hired(workers: Workers, plan: Plan) -> Iterator[Crew]:
    if workers.is_this_process:
        yield Crew()
        return
    with ExitStack() as stack:
        with _deaf_to_ctrl_c():
            do = stack.enter_context(workers.started(plan))
        yield Crew(workers.count, do)


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Processes started in here inherit this. Ctrl-C reaches them too, and they have the last shots to do."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
