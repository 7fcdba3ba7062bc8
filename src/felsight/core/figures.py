"""Figures without a screen, and without Matplotlib's global state."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from felsight.core.atomic import whole_or_nothing

DPI, SIGNATURE = 100, "felsight"


def panels(rows: int, columns: int, width: float = 4.0, height: float = 3.3) -> tuple[Figure, Any]:
    """A figure and its axes as a flat array."""
    figure = Figure(figsize=(columns * width, rows * height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False).ravel()


def plain(text: str) -> str:
    """A user's words, safe from being read as mathematics."""
    return text.replace("$", r"\$")


def save_figure(figure: Figure, path: Path) -> None:
    with whole_or_nothing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=DPI, metadata={"Software": SIGNATURE})
