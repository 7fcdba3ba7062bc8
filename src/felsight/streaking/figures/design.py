"""Draw the figure that compares candidate rings."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from felsight.core.figures import literal, panels
from felsight.core.findings import Findings

_LOSSES = {
    "image_error": "Relative squared error of the image",
    "kick_error_ev": "Kick error (eV)",
    "profile_error": "Misplaced share of the time profile",
}
# From the dimmest shots to the brightest.
_STYLES = (":", "-", "--")


def _draw_losses(axes: Any, result: Findings, row: int, name: str) -> None:
    for panel, (key, label) in zip(axes, _LOSSES.items(), strict=False):
        failed = result.quantities[key].axis(1).values
        panel.errorbar(failed, result[key][row], result[f"{key}_se"][row], marker="o", capsize=2, label=name)
        panel.set(xlabel="Failed tubes", xticks=failed, ylabel=label)
    angles = np.mod(result["tube_angle"][row], 360)
    order = np.argsort(angles)
    axes[3].plot(angles[order], result["tube_error"][row][order], marker="o")
    axes[3].set(xlabel="Angle of a failed tube (°)", ylabel="Error left in that tube")


def _draw_durations(axes: Any, result: Findings, row: int) -> None:
    electrons, kicks = (result.quantities["rms_duration_error"].axis(at).values for at in (1, 2))
    shown = (
        ("rms_duration_error", 100, "Error of the rms duration (%)"),
        ("pacman_error", 100, "The same by PACMAN (%)"),
        ("rms_duration_coverage", 100, "90% intervals that hold (%)"),
        ("upper_limit_fs", 1, "Upper limit on a very short pulse (fs)"),
    )
    for panel, (key, factor, label) in zip(axes, shown, strict=True):
        for count, values, style in zip(electrons, result[key][row], _STYLES, strict=True):
            name = None if row else f"{count:g} electrons per tube"
            panel.plot(kicks, factor * values, style, marker=".", color=f"C{row}", label=name)
        panel.set(xlabel="Kick (eV)", ylabel=label)


def draw(result: Findings, shot: int | None) -> Figure:
    figure, axes = panels(2, 4)
    for row, name in enumerate(result.quantities["image_error"].axis(0).values):
        # A legend leaves out names that begin with an underscore.
        _draw_losses(axes[:4], result, row, f" {literal(str(name))}")
        _draw_durations(axes[4:], result, row)
    for panel in axes:
        panel.set_ylim(0, 1.1 * panel.get_ylim()[1])
    axes[0].legend()
    axes[4].legend(fontsize="small")
    return figure
