"""Training batches, which are always simulated on the CPU: a seed gives the same data on any device."""

import os
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Made = TypeVar("Made")
# More threads than this mostly wait for Python's lock.
_MOST_THREADS = 8


def made_ahead(make: Callable[[int], Made], steps: range) -> Generator[Made, None, None]:
    """`make(step)` for each step in order, from threads that work while a GPU does."""
    threads, waiting = min(_MOST_THREADS, os.cpu_count() or 1), iter(steps)
    with ThreadPoolExecutor(threads) as pool:
        coming = deque(pool.submit(make, step) for step in islice(waiting, threads))
        while coming:
            coming.extend(pool.submit(make, step) for step in islice(waiting, 1))
            yield coming.popleft().result()
