"""Draw the figure of a fitted decay: the curves, their residuals, τ, and the parameters that τ rests on."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from felsight.core.arrays import Array
from felsight.core.errors import InputError
from felsight.core.figures import axis_label, literal, panels
from felsight.core.findings import Axis, Findings, Quantity
from felsight.xpfs.relaxation.laws import PARAMETERS

_MOST_CURVES = 6
# An axis is logarithmic where its values span more than this factor.
_WIDE = 8
_MARKERS = "osD^vP"
# Up to this many regions, each has a tick.
_MOST_TICKS = 6


class _Plain(LogFormatter):
    """This formatter writes labels such as 0.003 and 200 on a logarithmic axis."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def _logarithmic(axes: Axes, which: str) -> None:
    getattr(axes, f"set_{which}scale")("log")
    axis = getattr(axes, f"{which}axis")
    axis.set_major_formatter(_Plain())
    axis.set_minor_formatter(_Plain(minor_thresholds=(1, 0.4)))


def region_label(regions: Axis, at: int) -> str:
    return f"q = {regions.values[at]:g} 1/Å" if regions.name == "q" else f"Region {regions.values[at]:g}"


def shown_regions(regions: Axis) -> Array:
    return np.unique(np.linspace(0, len(regions.values) - 1, _MOST_CURVES).round().astype(int))


def _smooth_fit(result: Findings, name: str, at: int) -> tuple[Array, Array]:
    """Return the fitted curve's times and values."""
    curve = result["curve"][at]
    if name == "g2":
        curve = result["light_level"][at] * result["baseline"][at] * (1 + result["beta0"][at] * curve)
    return result.quantities["curve"].axis(1).values, curve


def _time_axis(axes: Axes, times: Axis) -> None:
    above_zero = times.values[times.values > 0]
    if above_zero.size and above_zero.max() > _WIDE * above_zero.min():
        if times.values.min() > 0:
            _logarithmic(axes, "x")
        else:
            # Linear near zero, so that zero has a place.
            first_decade = np.floor(np.log10(above_zero.min() * 2))
            decades = 10 ** np.arange(first_decade, np.log10(above_zero.max() * 1.3))
            axes.set_xscale("asinh", linear_width=decades[0] / 2)
            ticks = [0, *np.outer(decades, (1, 3) if len(decades) < 4 else 1).flat]
            axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
            axes.set_xticks([], minor=True)
            axes.set_xlim(-decades[0] / 8, above_zero.max() * 1.3)
    axes.set_xlabel(axis_label(times))


def draw_curves(upper: Axes, lower: Axes, result: Findings) -> None:
    """Draw what was measured and its fit, and under that the residuals. Hollow points were not fitted."""
    name = "g2" if "g2" in result else "isf"
    name = "scan_beta" if "scan_beta" in result and np.isnan(result[name]).all() else name
    measured = result.quantities[name]
    regions, times, errors = measured.axis(0), measured.axis(1), np.asarray(measured.errors)
    in_fit = result["in_fit"]
    residuals = (measured.data - result[f"{name}_fit"]) / errors
    shown = shown_regions(regions)
    for at, colour, marker in zip(shown, colormaps["tab10"](range(len(shown))), _MARKERS, strict=False):
        for points, face in ((in_fit, colour), (~in_fit, "none")):
            style: dict[str, Any] = {"color": colour, "marker": marker, "mfc": face, "ms": 4, "ls": "none"}
            label = region_label(regions, at) if points is in_fit else None
            upper.errorbar(
                times.values[points], measured.data[at, points], errors[at, points], label=label, **style
            )
            lower.plot(times.values[points], residuals[at, points], **style)
        if name != "scan_beta":
            upper.plot(*_smooth_fit(result, name, at), color=colour, lw=1)
    upper.set(title="Measured and fitted", ylabel=measured.title)
    upper.legend(fontsize="small")
    lower.axhspan(-2, 2, color="0.92", zorder=0)
    lower.axhline(0, color="0.5", lw=0.8)
    lower.set(title="Residuals", ylabel="Measured − fitted (σ)")
    lower.sharex(upper)
    _time_axis(upper, times)
    lower.set_xlabel(axis_label(times))


def _region_axis(axes: Axes, regions: Axis) -> None:
    axes.set_xlabel(axis_label(regions))
    if regions.name == "q" and regions.values.min() > 0:
        _logarithmic(axes, "x")
        axes.set_xlim(regions.values.min() / 1.1, regions.values.max() * 1.1)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set_xlim(regions.values.min() - 0.6, regions.values.max() + 0.6)
    if len(regions.values) <= _MOST_TICKS:
        axes.set_xticks(regions.values, [f"{value:g}" for value in regions.values])
        axes.set_xticks([], minor=True)


def _draw_time(axes: Axes, time: Quantity, symbol: str, colour: str) -> None:
    places, known = time.axis(0).values, np.isfinite(time.data)
    if time.low is None or time.high is None:
        axes.errorbar(places, time.data, time.errors, fmt="o", capsize=3, color=colour, label=f"{symbol} ± σ")
        return
    if known.any():
        bars = np.abs([time.data - time.low, time.high - time.data])[:, known]
        label = f"{symbol}, 90% interval"
        axes.errorbar(
            places[known], time.data[known], bars, fmt="o", ms=4, capsize=2, color=colour, label=label
        )
    for bound, marker, word in ((time.low, "^", "above"), (time.high, "v", "below")):
        only = ~known & (bound > 0) & np.isfinite(bound)
        if only.any():
            axes.plot(
                places[only], bound[only], marker, color=colour, mfc="none", label=f"{symbol} lies {word}"
            )


def draw_times(axes: Axes, result: Findings) -> None:
    tau = result.quantities["tau"]
    _draw_time(axes, tau, "τ", "C0")
    if "tau_fast" in result:
        _draw_time(axes, result.quantities["tau_fast"], "Fast τ", "C1")
    if "tau_power_law" in result:
        exponent = result.quantities["q_exponent"]
        label = f"τ ∝ q⁻ⁿ, n = {float(exponent.data):.2f} ± {float(np.asarray(exponent.errors)):.2f}"
        axes.plot(tau.axis(0).values, result["tau_power_law"], color="0.3", lw=1, label=label)
    axes.set(title="Relaxation time", ylabel=f"τ ({literal(tau.units)})" if tau.units else "τ")
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize="small")
    else:
        axes.text(0.5, 0.5, "The data do not bound τ", ha="center", transform=axes.transAxes)
    low, high = axes.dataLim.intervaly
    if low > 0 and np.isfinite([low, high]).all() and ("tau_power_law" in result or high > _WIDE * low):
        _logarithmic(axes, "y")
    else:
        axes.set_ylim(0, None)
    _region_axis(axes, tau.axis(0))


def draw_parameters(axes: Axes, result: Findings) -> None:
    names = [name for name in PARAMETERS if name in result]
    regions = result.quantities["tau"].axis(0)
    # Side by side, so that their bars do not hide each other.
    room = np.diff(np.sort(regions.values)).min() if len(regions.values) > 1 else 1.0
    room = min(room, regions.values.min() / 5) if regions.name == "q" else room
    for at, name in enumerate(names):
        quantity = result.quantities[name]
        errors = np.nan_to_num(np.asarray(quantity.errors))
        held = (errors == 0) & np.isfinite(quantity.data)
        places = regions.values + room * 0.5 * ((at + 0.5) / len(names) - 0.5)
        style: dict[str, Any] = {"color": f"C{at}", "marker": _MARKERS[at], "ms": 4, "ls": "none"}
        symbol = PARAMETERS[name].symbol
        if not held.all():
            axes.errorbar(places[~held], quantity.data[~held], errors[~held], label=symbol, **style)
        if held.any():
            axes.plot(places[held], quantity.data[held], mfc="none", label=f"{symbol}, held", **style)
    highest = np.nanmax([1, *np.concatenate([result[name] for name in names])])
    # The room above is for the legend.
    axes.set(title="The other parameters", ylabel="Value ± σ (no unit)", ylim=(0, 1.6 * highest))
    axes.legend(fontsize="small", ncols=4, loc="upper center")
    _region_axis(axes, regions)


def draw(result: Findings, shot: int | None) -> Figure:
    if shot is not None:
        raise InputError("A decay is made of all shots together, and has no figure of one. Leave out --shot.")
    figure, axes = panels(2, 2, 5.2, 3.4)
    draw_curves(axes[0], axes[2], result)
    draw_times(axes[1], result)
    draw_parameters(axes[3], result)
    return figure
