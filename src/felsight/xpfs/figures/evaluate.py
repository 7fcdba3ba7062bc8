"""Draw the figures of photon counters side by side."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, NullFormatter

from felsight.core.figures import literal, panels
from felsight.core.findings import Findings
from felsight.xpfs.figures.frames import KBAR_LABEL
from felsight.xpfs.training.evaluation import CONTRASTS, FULL_RANGE, LOW_RANGE, RATE_KBAR, RATE_SIDE

# In per cent: smaller shares are not printed, and larger ones are printed in white.
_LEAST_PRINTED, _DARK_CELL = 0.5, 50


def _styles(result: Findings) -> list[dict[str, Any]]:
    """Return a style for each counter, which has its own marker as well as its colour."""
    names = result.summary["counters"]
    return [
        {"label": literal(name), "marker": marker, "markersize": 5, "fillstyle": "none"}
        for name, marker in zip(names, cycle("os^Dv<>"), strict=False)
    ]


def _range_title(result: Findings, band: int) -> str:
    return f"{result.quantities['frames'].axis(0).values[band]}, {result['frames'][band]:,} frames"


def wrong_cells_figure(result: Findings) -> Figure:
    figure, (axes,) = panels(1, 1, 6.5, 4)
    wrong = result.quantities["wrong_by_kbar"]
    assert wrong.errors is not None
    for shares, errors, style in zip(wrong.data, wrong.errors, _styles(result), strict=True):
        axes.errorbar(wrong.axis(1).values, 100 * shares, 100 * errors, **style)
    axes.set(title="Wrong cells (lower is better)", xlabel=KBAR_LABEL, ylabel="Wrong cells (% of all cells)")
    axes.set(xscale="log", yscale="log" if np.nanmax(wrong.data) > 0 else "linear")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FormatStrFormatter("%g"))
    axes.legend()
    return figure


def parity_figure(result: Findings) -> Figure:
    figure, axes = panels(2, 3, 3.7)
    for band, (panel, ideal) in enumerate(zip(axes, result["ideal_contrast"], strict=False)):
        panel.plot([0, 1], [0, 1], color="black", linewidth=0.5, label="measured = true")
        for contrast, style in zip(result["measured_contrast"][:, band], _styles(result), strict=True):
            panel.plot(CONTRASTS, contrast, linestyle="none", **style)
        panel.plot(CONTRASTS, ideal, "k+", label="true maps")
        panel.set(
            title=_range_title(result, band), xlabel="True C (no unit)", ylabel="Measured C, uncorrected"
        )
    axes[-1].axis("off")
    axes[-1].legend(*axes[0].get_legend_handles_labels(), loc="center")
    return figure


def confusion_figure(result: Findings) -> Figure:
    names = result.summary["counters"]
    figure, axes = panels(len(names), 2, 4.4, 3.9)
    for row, name, matrices in zip(axes.reshape(-1, 2), names, result["confusion"], strict=True):
        for panel, band in zip(row, (LOW_RANGE, FULL_RANGE), strict=True):
            cells = matrices[band].sum(axis=1, keepdims=True)
            shares = 100 * matrices[band] / np.where(cells, cells, np.nan)
            image = panel.imshow(shares, cmap="Blues", vmin=0, vmax=100)
            for true, counted in np.argwhere(shares >= _LEAST_PRINTED):
                share = shares[true, counted]
                colour = "white" if share > _DARK_CELL else "black"
                panel.text(counted, true, f"{share:.0f}", ha="center", va="center", color=colour, fontsize=8)
            labels = [*map(str, range(len(shares) - 1)), f"{len(shares) - 1}+"]
            panel.set_xticks(range(len(shares)), labels)
            panel.set_yticks(range(len(shares)), labels)
            panel.set(
                title=f"{literal(name)}\n{_range_title(result, band)}",
                xlabel="Counted photons",
                ylabel="True photons",
            )
        figure.colorbar(image, ax=row, label="Share of the row's cells (%)", shrink=0.85)
    return figure


def rate_figure(result: Findings) -> Figure:
    figure, axes = panels(1, 2, 4.8)
    side = RATE_SIDE * result.summary["bin"]
    for panel, name in zip(axes, ("rate_by_kbar", "rate_by_side"), strict=True):
        for rates, style in zip(result[name], _styles(result), strict=True):
            panel.loglog(result.quantities[name].axis(1).values, rates, **style)
        panel.set_ylabel("Frames per second")
        panel.xaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())
    axes[0].set(title=f"Frames of {side} × {side} pixels", xlabel=KBAR_LABEL)
    axes[1].set(title=f"k̄ = {RATE_KBAR}", xlabel="Side of a frame (pixels)")
    axes[1].set_xticks(result.quantities["rate_by_side"].axis(1).values[:-1])
    axes[0].legend()
    return figure


def draw(result: Findings, shot: int | None) -> Figure:
    return wrong_cells_figure(result)
