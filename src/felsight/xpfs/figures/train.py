"""Draw the figure of a counter's training."""

from felsight.learning.curve import draw

__all__ = ["draw"]
