from . import live, streaking, xpfs
from .core.errors import InputError
from .demonstration import demo
from .io.survey import inspect
from .run.result import Result, export, load, plot

__all__ = ["InputError", "Result", "demo", "export", "inspect", "live", "load", "plot", "streaking", "xpfs"]
