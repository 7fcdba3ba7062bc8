"""A progress bar for long work, on a terminal or in a notebook."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# Work that ends sooner than this shows no bar, so that a loop over small calls stays quiet.
_PATIENCE_SECONDS = 0.5
_REDRAW_SECONDS = 0.2
_NOTEBOOK_BAR = (
    "<label>{description} <progress value='{done}' max='{total}'></progress> {done:,} of {total:,}</label>"
)


@contextmanager
def _terminal_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done: bar.update(task, completed=done)


@contextmanager
def _notebook_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """A plain HTML element, which needs no widget extension."""
    from IPython.display import display

    handle: Any = None
    next_drawing = time.monotonic() + _PATIENCE_SECONDS

    def draw(done: int) -> None:
        nonlocal handle, next_drawing
        if time.monotonic() < next_drawing:
            return
        next_drawing = time.monotonic() + _REDRAW_SECONDS
        content = {"text/html": _NOTEBOOK_BAR.format(description=description, done=done, total=total)}
        if handle is None:
            handle = display(content, raw=True, display_id=True)
        else:
            handle.update(content, raw=True)

    try:
        yield draw
    finally:
        if handle is not None:
            handle.update({"text/html": ""}, raw=True)


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the amount done so far. Nothing is written to a log file or a pipe."""
    if "ipykernel" in sys.modules:
        with _notebook_bar(description, total) as advance:
            yield advance
    elif sys.stderr.isatty():
        with _terminal_bar(description, total) as advance:
            yield advance
    else:
        yield lambda done: None
