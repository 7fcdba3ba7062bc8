"""Where the work is done: in this process, in local ones, on MPI ranks, or on a Dask cluster."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, ProcessPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from felsight.core.errors import InputError, needs_extra

Answer = TypeVar("Answer")
Task = Callable[[], Any]
MOST_WORKERS = 1024


def mpi_workers() -> int:
    """How many ranks wait for work.

    There are some only when `python -m mpi4py.futures` started this process.
    """
    if "mpi4py.futures" not in sys.modules or "mpi4py.MPI" not in sys.modules:
        return 0
    world = sys.modules["mpi4py.MPI"].COMM_WORLD
    return world.size - 1 if world.rank == 0 else 0


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def on_one_thread(task: Callable[[], Answer]) -> Answer:
    """Linear algebra libraries would otherwise start a thread for every core in every worker."""
    with _thread_pools().limit(limits=1):
        return task()


def _end_with_parent() -> None:
    """A worker whose parent was killed would otherwise wait for work for ever."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@dataclass(frozen=True)
class Workers:
    count: int = 1
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.count <= MOST_WORKERS:
            raise InputError(f"There may be 1 to {MOST_WORKERS} workers, not {self.count}.")

    @property
    def is_this_process(self) -> bool:
        return self.count == 1 and not self.scheduler and not mpi_workers()

    @contextmanager
    def _executor(self) -> Iterator[tuple[Executor, int]]:
        if self.scheduler:
            needs_extra("dask", "distributed")
            from distributed import Client

            try:
                client = Client(self.scheduler, timeout=10)
            except (OSError, ValueError):
                raise InputError(f"No Dask scheduler answers at {self.scheduler}.") from None
            with client:
                yield client.get_executor(pure=False), max(self.count, sum(client.nthreads().values()))
        elif mpi_workers():
            from mpi4py.futures import MPIPoolExecutor

            with MPIPoolExecutor() as ranks:
                yield ranks, mpi_workers()
        else:
            with ProcessPoolExecutor(
                self.count, multiprocessing.get_context("spawn"), _end_with_parent
            ) as pool:
                yield pool, self.count

    @contextmanager
    def started(self, like: object = None) -> Iterator[Callable[[Iterable[Task]], Iterator[Any]]]:
        """Yield what runs tasks. Workers import what `like` needs while the caller prepares."""
        if self.is_this_process:
            yield lambda tasks: map(on_one_thread, tasks)
            return
        with self._executor() as (executor, count):
            for _ in range(count):
                executor.submit(bool, type(like))
            yield partial(_as_finished, executor, count)


def _as_finished(executor: Executor, count: int, tasks: Iterable[Task]) -> Iterator[Any]:
    """Each task's answer. Only a few are handed out ahead, to keep memory flat."""
    waiting = iter(tasks)
    running: set[Any] = set()
    try:
        while running := running | {
            executor.submit(on_one_thread, task) for task in islice(waiting, 2 * count - len(running))
        }:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in done)
    except BrokenExecutor:
        raise ChildProcessError("A worker was lost, perhaps for lack of memory") from None
    finally:
        for future in running:
            future.cancel()
