"""Draw the figure of a simulated run."""

from matplotlib.figure import Figure

from felsight.core.figures import panels
from felsight.core.findings import Findings
from felsight.xpfs.figures.frames import draw_frame


def draw(result: Findings, shot: int | None) -> Figure:
    figure, axes = panels(1, 2, 4.4, 3.6)
    frames, photons = (result.quantities[name].data[shot or 0] for name in ("frames", "photons"))
    draw_frame(axes, frames, photons, result.settings["bin"], f"Frame {shot or 0}")
    return figure
