"""Analyse shots while they arrive."""

import lazy_loader

# The public names are listed in __init__.pyi. Each loads on first use, so that a command starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
