"""The figure of a contrast measurement."""

import numpy as np
from matplotlib.figure import Figure

from felsight.core.figures import axis_label, literal, panels
from felsight.core.findings import Findings
from felsight.xpfs.figures.frames import draw_example, draw_mean

_MOST_CURVES = 6


def draw(result: Findings, shot: int | None) -> Figure:
    figure, axes = panels(2, 3, 4.2, 3.5)
    draw_example(axes, result)
    draw_mean(axes[2], result["mean_photons"], "Mean photons in the cells used")
    beta, by_level, seen = (result.quantities[name] for name in ("beta", "level_beta", "probability"))
    regions, grouped = beta.axis(-1), beta.data.ndim == 2
    assert beta.errors is not None and by_level.errors is not None and seen.errors is not None
    if not grouped:
        axes[3].errorbar(regions.values, beta.data, beta.errors, fmt="o", capsize=3, label="β")
        axes[3].plot(regions.values, result["raw_beta"], "x", color="grey", label="raw")
        axes[3].set(xlabel=axis_label(regions), xticks=regions.values[:: 1 + len(regions.values) // 6])
    for at in range(0, len(regions.values), -(-len(regions.values) // _MOST_CURVES)):
        name = f"{regions.name} {regions.values[at]:g}"
        good = by_level.errors[:, at] < 4 * np.nanmin(by_level.errors[:, at], initial=np.inf)
        if grouped:
            axes[3].errorbar(
                beta.axis(0).values, beta.data[:, at], beta.errors[:, at], fmt="o-", capsize=3, label=name
            )
            axes[3].set_xlabel(literal(str(result.settings["grouping"]["name"])))
        drawn = axes[4].errorbar(
            result["level_kbar"][good, at],
            by_level.data[good, at],
            by_level.errors[good, at],
            fmt="o",
            capsize=2,
        )
        counts, colour = np.flatnonzero(seen.data[at])[:30], drawn[0].get_color()
        axes[5].errorbar(
            counts, seen.data[at, counts], seen.errors[at, counts], fmt="o", color=colour, label=name
        )
        axes[5].plot(counts, result["probability_fit"][at, counts], color=colour)
    axes[3].axhline(0, color="black", linewidth=0.5)
    axes[3].set(title="Contrast", ylabel="β")
    axes[4].set(title="Raw β against the frames' k̄", xlabel="k̄", ylabel="Raw β")
    axes[5].set(
        title="P(k), and negative binomials at the raw β",
        xlabel="Photons in a cell",
        ylabel="P(k)",
        yscale="log",
    )
    axes[5].locator_params(axis="x", integer=True)
    for panel in (axes[3], axes[5]):
        panel.legend(fontsize="small")
    return figure
