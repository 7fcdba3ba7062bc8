"""Work through the blocks that are ready: in this process, and with workers once there is a backlog."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from felsight.core.analysis import Analysis, Plan, Totals, batch_shots, process
from felsight.core.batch import Batch
from felsight.core.findings import Quantities
from felsight.run.workers import RunTasks, Workers

# Fewer shots than this are not worth the sending of the analysis to a worker.
_FEWEST_SHOTS_PER_TASK = 64


@dataclass(frozen=True)
class WorkerPool:
    size: int = 1
    # None without workers.
    run_tasks: RunTasks | None = None

    def batches(self, shots: Batch, block: int) -> list[Batch]:
        """Return whole blocks, in batches of which each worker gets one if there are enough."""
        size = batch_shots(shots.data.shape[1:], block)
        if self.run_tasks:
            share = max(len(shots) / self.size, _FEWEST_SHOTS_PER_TASK)
            size = min(size, math.ceil(share / block) * block)
        first = shots.index[0] - shots.index[0] % block
        edges = [0, *(np.flatnonzero(np.diff((shots.index - first) // size)) + 1), len(shots)]
        return [shots[start:stop] for start, stop in pairwise(edges)]

    def process(self, analysis: Analysis, batches: list[Batch]) -> list[tuple[Totals, Quantities]]:
        if self.run_tasks is None or len(batches) == 1:
            return [process(analysis, batch) for batch in batches]
        return list(self.run_tasks(partial(process, analysis, batch) for batch in batches))


@contextmanager
def started_pool(workers: Workers, plan: Plan) -> Iterator[WorkerPool]:
    if workers.is_this_process:
        yield WorkerPool()
        return
    with ExitStack() as stack:
        with _deaf_to_ctrl_c():
            run_tasks = stack.enter_context(workers.started(plan))
        yield WorkerPool(workers.count, run_tasks)


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Make the processes that start in here ignore Ctrl-C, since they still have the last shots to do."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
