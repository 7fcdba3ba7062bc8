"""Draw the figure of a plan: the beam time that each cell size takes."""

from matplotlib.figure import Figure

from felsight.core.figures import panels
from felsight.core.findings import Findings


def draw(result: Findings, shot: int | None) -> Figure:
    figure, both = panels(1, 2, 4.6, 3.5)
    for axes, minutes, frames in zip(
        both, ("minutes", "tau_minutes"), ("frames_needed", "tau_frames_needed"), strict=True
    ):
        time = result.quantities[minutes]
        sides = time.axis(0).values
        colours = ["C0" if side == result.summary["best_bin"] else "0.7" for side in sides]
        bars = axes.bar(sides.astype(str), time.data, color=colours, width=0.6)
        axes.bar_label(bars, [f"{count:,.0f}\nframes" for count in result[frames]], fontsize="small")
        axes.set(title=time.title, xlabel="Cell size (pixels)", ylabel="Beam time (min)")
        axes.set(xlim=(-0.8, len(sides) - 0.2), ylim=(0, 1.2 * time.data.max()))
    return figure
