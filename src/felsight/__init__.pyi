from . import live, streaking, xpfs
from .core.errors import InputError
from .io.survey import inspect
from .run.result import Result, export, load, plot

__all__ = ["InputError", "Result", "export", "inspect", "live", "load", "plot", "streaking", "xpfs"]
