"""Draw the figure of the tubes' calibration."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from felsight.core.figures import panels
from felsight.core.findings import Findings


def _draw_laws(axes: Any, result: Findings, colours: Any) -> None:
    energies, used = result.quantities["flight_time"].axis(1).values, result["peak_used"]
    samples, scanned = result["peak_sample"], result["peak_energy"]
    for tube, colour in enumerate(colours):
        style = {"color": colour, "linewidth": 0.9, "linestyle": ":" if result["borrowed"][tube] else "-"}
        rows = (result["peak_detector"] == tube + 1) & used
        axes[0].plot(result["flight_time"][tube], energies, **style)
        axes[0].plot(samples[rows], scanned[rows], ".", color=colour)
        axes[1].plot(scanned[rows], result["peak_residual"][rows], ".", color=colour)
        axes[2].plot(energies, result["transmission"][tube], **style)
    if result["borrowed"].any():
        axes[0].plot([], [], "k:", label="borrowed by a dark tube")
    if np.isfinite(samples[~used]).any():
        axes[0].plot(samples[~used], scanned[~used], "kx", label="left out")
    if axes[0].get_legend_handles_labels()[0]:
        axes[0].legend(fontsize="small")
    axes[0].set(title="Laws", xlabel="Flight time (samples)", ylabel="Energy (eV)")
    axes[1].set(
        title=f"{result.summary['rms_ev']:.2f} eV rms", xlabel="Energy (eV)", ylabel="Law less scan (eV)"
    )
    axes[2].set(title="Transmission", xlabel="Energy (eV)", ylabel="Relative to the median tube")
    axes[2].set_ylim(0, 1.15 * result["transmission"].max())


def _draw_electronics(axes: Any, result: Findings, colours: Any) -> None:
    delays, responses = result.quantities["response"].axis(1).values, result["response"]
    for response, pattern, colour in zip(responses, result["baseline_pattern"], colours, strict=True):
        axes[0].plot(delays, response, color=colour, linewidth=0.9)
        axes[1].plot(delays, response, color=colour, linewidth=0.9)
        axes[2].plot(pattern, ".-", color=colour, linewidth=0.9)
    for panel, title in zip(axes[:2], ("One electron", "Its tail and ringing"), strict=True):
        panel.axhline(0, color="grey", linewidth=0.5)
        panel.set(title=title, xlabel="Delay (samples)", ylabel="Share of its charge per sample")
    reach = 1.5 * np.abs(responses[:, delays > -delays[0]]).max() + 1e-3
    axes[1].set_ylim(-reach / 2, reach)
    axes[2].set(title="Baseline pattern", xlabel="Sample", ylabel="Offset (digitiser units)")
    axes[2].xaxis.get_major_locator().set_params(integer=True)


def draw(result: Findings, shot: int | None) -> Figure:
    from_traces, tubes = "response" in result, len(result["c"])
    figure, axes = panels(2 if from_traces else 1, 3, 4.3)
    scale = ScalarMappable(Normalize(0.5, tubes + 0.5), colormaps["turbo"].resampled(tubes))
    colours = scale.to_rgba(np.arange(1, tubes + 1))
    _draw_laws(axes, result, colours)
    if from_traces:
        _draw_electronics(axes[3:], result, colours)
    figure.colorbar(
        scale, ax=axes, label="Detector", ticks=range(1, tubes + 1, 1 + tubes // 10), pad=0.01, aspect=40
    )
    return figure
