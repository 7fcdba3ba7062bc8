"""Keep a record of the call in progress, for the result that it makes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Call:
    """A Call is what a user asked for. Results record it, and no output may replace a file that it names."""

    # As on the command line: "xpfs contrast".
    name: str = ""
    # Every parameter in order, defaults included.
    arguments: dict[str, Any] = field(default_factory=dict)
    # The Python function, and the names of the arguments that were passed to it.
    function: str = ""
    given: tuple[str, ...] = ()


CURRENT_CALL: ContextVar[Call | None] = ContextVar("call", default=None)
# What the user typed, while the command line is at work.
COMMAND_LINE: ContextVar[str | None] = ContextVar("command_line", default=None)


def current_call() -> Call:
    return CURRENT_CALL.get() or Call()


@contextmanager
def holding(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
