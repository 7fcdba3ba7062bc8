"""Draw the figure of a simulated run."""

from matplotlib.figure import Figure

from felsight.core.figures import panels
from felsight.core.findings import Findings
from felsight.streaking.figures.shots import draw_shot


def draw(result: Findings, shot: int | None) -> Figure:
    figure, axes = panels(1, 2)
    row, noisy = 0 if shot is None else result.row_of(shot), result.quantities["noisy"]
    draw_shot(axes[0], noisy.data[row], noisy.axis(0), f"Shot {row}", result.quantities["failed"].data[row])
    title = f"No noise; kick {result['kick'][row]:.1f} eV"
    if "duration" in result:
        title += f", FWHM {result['duration'][row]:.1f} fs"
    draw_shot(axes[1], result.quantities["clean"].data[row], noisy.axis(0), title)
    return figure
