"""Draw shots and the state of the ring, as several figures show them."""

from typing import Any

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.figures import literal
from felsight.core.findings import Axis, Findings


def draw_shot(
    axes: Any,
    image: FloatArray,
    energy: Axis,
    title: str,
    failed: BoolArray | None = None,
    top: float | None = None,
) -> None:
    tubes = image.shape[1]
    half = (energy.values[1] - energy.values[0]) / 2
    extent = 0.5, tubes + 0.5, energy.values[0] - half, energy.values[-1] + half
    drawn = axes.imshow(
        image,
        origin="lower",
        aspect="auto",
        extent=extent,
        cmap="magma",
        vmin=0,
        vmax=top or image.max() or 1,
        interpolation="nearest",
    )
    axes.figure.colorbar(drawn, ax=axes, pad=0.01, label="Signal")
    axes.set(
        title=literal(title),
        xlabel="Detector",
        ylabel=f"Energy ({energy.units})",
        xticks=range(1, tubes + 1, 1 + tubes // 6),
    )
    if failed is not None and failed.any():
        numbers = np.flatnonzero(failed) + 1
        axes.plot(numbers, np.full(len(numbers), energy.values[2]), "x", color="cyan", label="failed")
        axes.legend(loc="upper right", fontsize="small")


def _title_without_failures(result: Findings) -> str:
    state = result.summary.get("health")
    if state is None or result.summary["failed_in_skipped"]:
        return "No failure recorded in these shots"
    return "No detector failed" if state == "judged" else f"Detectors' health: {state}"


def draw_ring(axes: Any, result: Findings) -> None:
    """Draw the saturation check where there is a monitor, and the failures otherwise."""
    if saturation := result.quantities.get("saturation"):
        x, low = saturation.axis(0).values, slice(len(saturation.data) // 2)
        axes.errorbar(x, saturation.data, saturation.errors, fmt=".", label="measured")
        slope = saturation.data[low].sum() / x[low].sum()
        axes.plot([0, x[-1]], [0, slope * x[-1]], label="line through the dimmer half")
        axes.set(title="Saturation check", xlabel="Monitor", ylabel="Total signal")
        axes.legend(fontsize="small")
        return
    share = 100 * result["failed_share"]
    axes.bar(np.arange(1, len(share) + 1), share)
    axes.set(
        title="Failed detectors" if share.any() else _title_without_failures(result),
        xlabel="Detector",
        ylabel="Shots (%)",
        ylim=(0, 105),
    )
    axes.set_xticks(range(1, len(share) + 1, 1 + len(share) // 8))


def chosen_shot(result: Findings, shot: int | None) -> tuple[int, FloatArray | None]:
    """Return the shot to draw, and its measured image if the result keeps it."""
    example = int(result["example_shot"]) if "example_shot" in result else None
    if shot is None:
        shot = int(result["shot"][0]) if example is None else example
    return shot, result["example_image"] if shot == example else None
