"""The figure of a training is the same for both instruments."""

from felsight.learning.curve import draw

__all__ = ["draw"]
