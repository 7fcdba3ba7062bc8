"""Compile hot loops with Numba, and cache them on disk.

With NUMBA_DISABLE_JIT=1 the same loops run as plain Python, slowly, where a debugger can follow them.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import intrinsic, is_jitted

from felsight.core.loop_cache import cache_on_disk
from felsight.core.progress import waiting

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# Sums may be reordered, but NaN keeps its meaning.
_FAST_MATH = ("reassoc", "contract", "nsz")


class _CompilingNotice(event.Listener):
    """This tells the user of each loop that is not in the cache. Numba compiles on one thread at a time."""

    def __init__(self) -> None:
        self._notices: list[ExitStack] = []

    def on_start(self, started: event.Event) -> None:
        self._notices.append(ExitStack())
        if str(started.data["dispatcher"].py_func.__module__).startswith("felsight."):
            self._notices[-1].enter_context(waiting("Compiling for this machine, once"))

    def on_end(self, ended: event.Event) -> None:
        self._notices.pop().close()


event.register("numba:compile", _CompilingNotice())


def compiled(function: Function) -> Function:
    dispatcher = numba.njit(fastmath=set(_FAST_MATH), **_OPTIONS)(function)
    if is_jitted(dispatcher):
        cache_on_disk(dispatcher, repr((_OPTIONS, _FAST_MATH)))
    return cast(Function, dispatcher)


def instructions_for(plain: Callable[..., Any]) -> Callable[[Any], Callable[..., Any]]:
    """Mark a Numba intrinsic, which gives machine instructions for what `plain` does in Python."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return lambda definition: plain
    # With `prefer_literal`, the definition sees the value of an argument that is a constant.
    return intrinsic(prefer_literal=True)
