"""Users are meant to see these errors."""

from importlib.util import find_spec
from typing import Any


class InputError(ValueError):
    """The input cannot give a right answer. The message says what was found, and what to do."""


class NoSignal(InputError):
    """These shots hold too little to go on. Later shots of the run may hold more."""


class EndedEarly(InputError):
    """A live run could not go on. `result` holds the shots before that, and is written if it has a file."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result


class Resumable(OSError):
    """The machine has a fault, such as a full disk, and the finished work is kept."""

    @classmethod
    def after(cls, error: OSError) -> "Resumable":
        if error.errno is None:
            return cls(*error.args)
        return cls(error.errno, error.strerror, error.filename)


def needs_extra(extra: str, *modules: str) -> None:
    """Refuse, with the command that installs them, if any of an extra's modules is absent."""
    if not all(find_spec(module) for module in modules):
        raise InputError(
            f'This needs the {extra} extra. In a clone of felsight, run: pip install ".[{extra}]"'
        )
