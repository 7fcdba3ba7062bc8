"""Show progress bars for long work, on a terminal or in a notebook."""

import itertools
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NamedTuple

from felsight.core.calls import holding

# Work that ends sooner than this shows no bar, so that a loop over small calls stays quiet.
_PATIENCE_SECONDS = 0.5
_REDRAW_SECONDS = 0.2


class _Wait(NamedTuple):
    what: str
    show: Callable[[str, int], None]
    steps: Iterator[int]


_WAIT: ContextVar[_Wait | None] = ContextVar("wait", default=None)


@cache
def _terminal_bars() -> Any:
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns = *Progress.get_default_columns(), TextColumn("{task.fields[count]}")
    return Progress(*columns, console=Console(stderr=True), transient=True)


@contextmanager
def _terminal_row(description: str, total: int | None) -> Iterator[Callable[..., None]]:
    """Rows that are open at the same time lie one under another."""
    bars = _terminal_bars()
    row = bars.add_task(description, total=total, count="")
    bars.start()
    try:
        yield partial(bars.update, row)
    finally:
        bars.remove_task(row)
        if not bars.tasks:
            bars.stop()


@contextmanager
def _notebook_line() -> Iterator[Callable[[str], None]]:
    """Yield what draws in a plain HTML element, which needs no widget extension."""
    from IPython.display import display

    handle: Any = None
    next_drawing = time.monotonic() + _PATIENCE_SECONDS

    def draw(markup: str) -> None:
        nonlocal handle, next_drawing
        if time.monotonic() < next_drawing:
            return
        next_drawing = time.monotonic() + _REDRAW_SECONDS
        if handle is None:
            handle = display({"text/html": markup}, raw=True, display_id=True)
        else:
            handle.update({"text/html": markup}, raw=True)

    try:
        yield draw
    finally:
        if handle is not None:
            handle.update({"text/html": ""}, raw=True)


@contextmanager
def _bar(description: str, total: int | None) -> Iterator[Callable[[str, int], None]]:
    """Yield what takes a description and the amount done. Nothing is written to a log file or a pipe."""

    def count(done: int) -> str:
        return f"step {done:,}" if total is None else f"{done:,} of {total:,}"

    def markup(text: str, done: int) -> str:
        # With no value, a browser draws a bar of unknown length.
        extent = "" if total is None else f" value='{done}' max='{total}'"
        return f"<label>{text} <progress{extent}></progress> {count(done)}</label>"

    # A worker would draw over its parent's bars.
    is_shown = multiprocessing.parent_process() is None
    if is_shown and "ipykernel" in sys.modules:
        with _notebook_line() as draw:
            yield lambda text, done: draw(markup(text, done))
    elif is_shown and sys.stderr.isatty():
        with _terminal_row(description, total) as update:
            yield lambda text, done: update(
                description=text, completed=done, count=count(done), refresh=total is None
            )
    else:
        yield lambda text, done: None


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the amount done so far."""
    with _bar(description, total) as show:
        yield partial(show, description)


@contextmanager
def waiting(what: str) -> Iterator[None]:
    """Name one step of work whose length is not known. Waits within it take its line, and count its steps."""
    outer = _WAIT.get()
    with nullcontext(outer.show) if outer else _bar(what, None) as show:
        steps = outer.steps if outer else itertools.count(1)
        with holding(_WAIT, _Wait(what, show, steps)):
            show(what, next(steps))
            yield
        if outer:
            show(outer.what, next(steps))
