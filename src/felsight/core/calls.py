"""Commands as Python functions: options that several share, and a record of the call in progress."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar

Answer = TypeVar("Answer")


class Group:
    """A dataclass of options that several commands share. Callers give its fields as plain keywords."""

    def keywords(self) -> dict[str, Any]:
        return dict(vars(self))


def with_groups(function: Callable[..., Answer]) -> Callable[..., Answer]:
    """Replace each `Group` parameter by its fields. From the first group on, all are given by keyword."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for parameter in inspect.signature(function).parameters.values():
        members = [parameter]
        if inspect.isclass(parameter.annotation) and Group in getattr(parameter.annotation, "__mro__", ()):
            groups[parameter.name] = parameter.annotation
            members = list(inspect.signature(parameter.annotation).parameters.values())
        flat += [member.replace(kind=member.KEYWORD_ONLY) if groups else member for member in members]
    signature = inspect.Signature(flat, return_annotation=inspect.signature(function).return_annotation)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Answer:
        given = _arguments(signature, args, kwargs)
        built = {
            name: group(**{key: given.pop(key) for key in inspect.signature(group).parameters})
            for name, group in groups.items()
        }
        return function(**built, **given)

    call.__signature__ = signature  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call


def _arguments(signature: inspect.Signature, args: Any, kwargs: Any) -> dict[str, Any]:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


@dataclass(frozen=True)
class Call:
    """What a user asked for. Results record it, and no output may replace a file that it names."""

    # As on the command line: "xpfs contrast".
    name: str = ""
    # Every parameter in order, defaults included.
    arguments: dict[str, Any] = field(default_factory=dict)
    # The Python function, and the names of the arguments that were passed to it.
    function: str = ""
    given: tuple[str, ...] = ()


_CALL: ContextVar[Call | None] = ContextVar("call", default=None)
# What the user typed, while the command line is at work.
COMMAND_LINE: ContextVar[str | None] = ContextVar("command_line", default=None)


def current_call() -> Call:
    return _CALL.get() or Call()


@contextmanager
def holding(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def command(name: str) -> Callable[[Callable[..., Answer]], Callable[..., Answer]]:
    """Mark the function behind a command. It takes `Group` parameters, and sets `current_call`."""

    def decorate(function: Callable[..., Answer]) -> Callable[..., Answer]:
        flat = with_groups(function)
        signature = inspect.signature(flat)
        path = ".".join(["felsight", *function.__module__.split(".")[1:-1][:1], function.__name__])

        @wraps(flat)
        def call(*args: Any, **kwargs: Any) -> Answer:
            given = tuple(signature.bind(*args, **kwargs).arguments)
            with holding(_CALL, Call(name, _arguments(signature, args, kwargs), path, given)):
                return flat(*args, **kwargs)

        return call

    return decorate
