"""Draw the learning curve of a training."""

from matplotlib.figure import Figure

from felsight.core.figures import panels
from felsight.core.findings import Findings


def draw(result: Findings, shot: int | None) -> Figure:
    figure, (axes,) = panels(1, 1, 6, 4)
    batch = result.summary["training"]["batch"]
    axes.plot(result.quantities["loss"].axis(0).values, result["loss"], marker="o")
    axes.set(
        title=f"Training {result.summary['architecture']}",
        xlabel=f"Steps of {batch:,} simulated shots",
        ylabel="Loss on fresh shots (no unit)",
    )
    return figure
