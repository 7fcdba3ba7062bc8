"""The figure of counted photons."""

import numpy as np
from matplotlib.figure import Figure

from felsight.core.figures import panels
from felsight.core.findings import Findings
from felsight.xpfs.figures.frames import draw_example, draw_mean


def draw(result: Findings, shot: int | None) -> Figure:
    figure, axes = panels(2, 2, 4.4, 3.6)
    draw_example(axes, result)
    draw_mean(axes[2], result["mean_photons"], "Mean photons a cell")
    seen = result["histogram"][1:31]
    axes[3].bar(np.flatnonzero(seen) + 1, seen[seen > 0], log=bool(seen.any()))
    axes[3].set(title=f"{result.summary['photons']:,} photons", xlabel="Photons in a cell", ylabel="Cells")
    axes[3].locator_params(axis="x", integer=True)
    return figure
