"""Draw the figure of counted photons."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from felsight.core.arrays import Array
from felsight.core.figures import panels
from felsight.core.findings import Findings
from felsight.xpfs.figures.frames import draw_example, draw_mean

# Cells with this many photons or more share the histogram's last bar.
_LAST_BAR = 30


def _draw_histogram(axes: Any, cells: Array, title: str) -> None:
    """Draw a histogram, where `cells` holds the number of cells with each count, from 0."""
    bars = np.append(cells[1:_LAST_BAR], cells[_LAST_BAR:].sum())
    axes.bar(np.flatnonzero(bars) + 1, bars[bars > 0], log=bool(bars.any()))
    rest = f" ({_LAST_BAR} stands for {_LAST_BAR} or more)" if cells[_LAST_BAR:].any() else ""
    axes.set(title=title, xlabel=f"Photons in a cell{rest}", ylabel="Cells")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)


def _one_frame(result: Findings, shot: int) -> Figure:
    figure, axes = panels(1, 2, 5.2, 4.2)
    photons = np.asarray(result.quantities["photons"].data[result.row_of(shot)])
    draw_mean(axes[0], photons, f"Frame {shot}", result["masked"])
    cells = np.bincount(photons.ravel().clip(max=_LAST_BAR), minlength=_LAST_BAR + 1)
    _draw_histogram(axes[1], cells, f"{photons.sum():,} photons in frame {shot}")
    return figure


def draw(result: Findings, shot: int | None) -> Figure:
    if shot is not None:
        return _one_frame(result, shot)
    has_example, frames = "example_frame" in result, f"{result.summary['shots']:,} frames"
    figure, axes = panels(2 if has_example else 1, 2, 4.8, 3.8)
    if has_example:
        draw_example(axes, result)
    draw_mean(axes[-2], result["mean_photons"], f"Mean of {frames}", result["masked"])
    _draw_histogram(axes[-1], result["histogram"], f"{result.summary['photons']:,} photons in {frames}")
    return figure
