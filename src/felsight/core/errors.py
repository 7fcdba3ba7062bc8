"""The errors that users are meant to see."""

from importlib.util import find_spec


class InputError(ValueError):
    """Input that cannot give a right answer. The message says what was found, and what to do."""


class NoSignal(InputError):
    """These shots hold too little to go on. Later shots of the run may hold more."""


class Resumable(OSError):
    """A fault of the machine, such as a full disk, after which finished work is kept."""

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
