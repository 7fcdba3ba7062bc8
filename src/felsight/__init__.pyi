from . import live, streaking, xpfs
from .core.errors import InputError
from .run.result import Result, export, load, plot

__all__ = ["InputError", "Result", "export", "live", "load", "plot", "streaking", "xpfs"]
