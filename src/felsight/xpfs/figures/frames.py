"""Frames and photon maps, as several figures show them."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from felsight.core.arrays import Array
from felsight.core.findings import Findings


def draw_frame(axes: Any, frame: Array, photons: Array, cell_px: int, title: str) -> None:
    """The middle of a frame beside its photon map, on the same pixel axes."""
    top, left = (max(0, (side - 60 // cell_px) // 2) for side in photons.shape)
    cells = photons[top : top + 60 // cell_px, left : left + 60 // cell_px]
    pixels = frame[
        top * cell_px : (top + len(cells)) * cell_px, left * cell_px : (left + cells.shape[1]) * cell_px
    ]
    extent = np.array([left, left + cells.shape[1], top + len(cells), top]) * cell_px - 0.5
    for panel, image, name in zip(axes, (pixels, cells), (title, "Photons a cell"), strict=False):
        drawn = panel.imshow(image, extent=extent, cmap="magma", interpolation="nearest")
        panel.figure.colorbar(
            drawn, ax=panel, pad=0.01, shrink=0.85, ticks=MaxNLocator(5, integer=image is cells)
        )
        panel.set(title=name, xlabel="Column", ylabel="Row")


def draw_example(axes: Any, result: Findings) -> None:
    """The first frame beside its photons, where the result keeps them."""
    if "example_frame" not in result:
        for panel in axes[:2]:
            panel.set_visible(False)
        return
    title = result.quantities["example_frame"].title
    draw_frame(axes, result["example_frame"], result["example_photons"], result.settings["bin"], title)


def draw_mean(axes: Any, mean: Array, title: str) -> None:
    image = mean.reshape(-1, mean.shape[-1])
    top = np.quantile(image[image > 0], 0.99) if image.any() else 1
    axes.figure.colorbar(
        axes.imshow(image, cmap="viridis", vmin=0, vmax=top, aspect="auto"), ax=axes, pad=0.01
    )
    axes.set(title=title, xlabel="Cell column", ylabel="Cell row")
