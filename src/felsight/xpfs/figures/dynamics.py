"""The figure of a delay scan or an exposure series."""

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from felsight.core.figures import axis_label, literal, panels
from felsight.core.findings import Findings

_MOST_CURVES = 6


def draw(result: Findings, shot: int | None) -> Figure:
    figure, axes = panels(1, 2, 5, 3.8)
    isf, tau = result.quantities["isf"], result.quantities["tau"]
    regions, times = isf.axis(0), isf.axis(1)
    assert isf.errors is not None
    for at in range(0, len(regions.values), -(-len(regions.values) // _MOST_CURVES)):
        drawn = axes[0].errorbar(
            times.values,
            isf.data[at],
            isf.errors[at],
            fmt="o",
            capsize=2,
            label=f"{regions.name} {regions.values[at]:g}",
        )
        axes[0].plot(times.values, result["isf_fit"][at], color=drawn[0].get_color())
    axes[0].set(title="Measured and fitted", xlabel=axis_label(times), ylabel=isf.title)
    if times.values.min() > 0:
        axes[0].set_xscale("log")
        axes[0].xaxis.set_minor_formatter(NullFormatter())
    axes[0].legend(fontsize="small")
    axes[1].errorbar(regions.values, tau.data, tau.errors, fmt="o", capsize=3)
    axes[1].set(
        title="Relaxation time",
        xlabel=axis_label(regions),
        ylabel="τ" + f" ({literal(tau.units)})" * bool(tau.units),
        ylim=(0, None),
    )
    axes[1].set_xticks(regions.values[:: 1 + len(regions.values) // 6])
    return figure
