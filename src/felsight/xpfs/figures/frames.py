"""Draw frames and photon maps, as several figures show them."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.ticker import MaxNLocator

from felsight.core.arrays import Array, BoolArray
from felsight.core.findings import Findings

# Single pixels can be told apart in a piece of this side.
_SHOWN_PX = 60
# A colour scale reaches up to this many times as far as it must without the brightest few values.
_HEADROOM, _OUTLIER_SHARE, _FEWEST_OUTLIERS = 2, 0.005, 3
_MASKED = "lightgrey"
KBAR_LABEL = "k̄ (photons per cell)"


def _brightest_shown(image: Array) -> float:
    """Return the top of a colour scale, which a few hot pixels or cosmic rays must not set."""
    values = np.sort(image[np.isfinite(image)]).astype(float)
    if not len(values):
        return 1.0
    lit = values[values > values[0]]
    if not len(lit):
        return float(values[0]) + 1
    set_aside = min(max(int(_OUTLIER_SHARE * len(lit)), _FEWEST_OUTLIERS), len(lit) // 2)
    usual_span = lit[-1 - set_aside] - values[0]
    return float(lit[lit - values[0] <= _HEADROOM * usual_span][-1])


def _show(axes: Any, image: Array, label: str, colours: str, is_whole: bool = False, **placing: Any) -> None:
    """Draw an image with its colour scale. NaN is masked, and an arrow marks values past the scale."""
    top = _brightest_shown(image)
    drawn = axes.imshow(image, cmap=colormaps[colours].with_extremes(bad=_MASKED), vmax=top, **placing)
    extend = "max" if (image > top).any() else "neither"
    ticks = MaxNLocator(5, integer=is_whole)
    axes.figure.colorbar(drawn, ax=axes, pad=0.01, shrink=0.85, ticks=ticks, label=label, extend=extend)


def _middle(shape: tuple[int, ...], cell_px: int) -> tuple[slice, slice]:
    """Return the rows and the columns of a frame's cells that are shown."""
    side = max(_SHOWN_PX // cell_px, 1)
    top, left = (max(0, (length - side) // 2) for length in shape)
    return slice(top, min(top + side, shape[0])), slice(left, min(left + side, shape[1]))


def draw_frame(
    axes: Any, frame: Array, photons: Array, cell_px: int, title: str, is_counted: bool = False
) -> None:
    """Draw the middle of a frame beside its photon map, on the same pixel axes."""
    rows, columns = _middle(photons.shape, cell_px)
    left, right, bottom, top = np.array([columns.start, columns.stop, rows.stop, rows.start]) * cell_px
    pixels = frame[top:bottom, left:right]
    # The last cell may have fewer pixels.
    pixel_edges = np.array([left, left + pixels.shape[1], top + len(pixels), top]) - 0.5
    cell_edges = np.array([left, right, bottom, top]) - 0.5
    show = partial(_show, colours="magma", interpolation="nearest")
    units = "photons" if is_counted else "ADU"
    show(axes[0], pixels, f"Value ({units})", is_whole=is_counted, extent=pixel_edges)
    show(axes[1], photons[rows, columns], "Photons per cell", is_whole=True, extent=cell_edges, vmin=0)
    part = "" if pixels.shape == frame.shape else ", middle"
    for panel, name in zip(axes, (title + part, "Its photons"), strict=False):
        panel.set(title=name, xlabel="Column (pixels)", ylabel="Row (pixels)")


def draw_example(axes: Any, result: Findings) -> None:
    """Draw the first frame beside its photons, where the result keeps them."""
    frame, is_counted = result.quantities["example_frame"], result.settings["method"] == "counts"
    draw_frame(axes, frame.data, result["example_photons"], result.settings["bin"], frame.title, is_counted)


def draw_mean(axes: Any, mean: Array, title: str, masked: BoolArray | None = None) -> None:
    """Draw a whole map of photons per cell, with its panels one above another."""
    image = mean if masked is None else np.where(masked, np.nan, mean)
    stacked = image.reshape(-1, image.shape[-1])
    _show(axes, stacked, "Photons per cell", "viridis", mean.dtype.kind in "iu", vmin=0, aspect="auto")
    if masked is not None and masked.any():
        title += "; grey is masked"
    axes.set(title=title, xlabel="Column (cells)", ylabel="Row (cells)")
