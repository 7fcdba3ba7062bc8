"""Angular streaking and XPFS analysis for X-ray free-electron lasers."""

from importlib import import_module
from types import ModuleType

from felsight.core.errors import InputError

__all__ = ["InputError"]


def __getattr__(name: str) -> ModuleType:
    """`felsight.streaking` and the rest load on first use, so that the command starts quickly."""
    if name not in ("streaking", "xpfs", "live"):
        raise AttributeError(f"module 'felsight' has no attribute {name!r}")
    return import_module(f"felsight.{name}")
