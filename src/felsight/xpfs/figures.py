"""The figures that the XPFS commands save."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from felsight.core.arrays import Array
from felsight.core.batch import Batch
from felsight.core.figures import panels, plain
from felsight.core.result import Axis, Quantity, Result
from felsight.xpfs.calibration.constants import Calibration
from felsight.xpfs.counting.analysis import Counting, Photons
from felsight.xpfs.relaxation.scans import Dynamics
from felsight.xpfs.visibility.analysis import Contrast

_MOST_CURVES = 6


def draw_frame(axes: Any, frame: Array, photons: Array, cell_px: int, title: str) -> None:
    """The middle of a frame beside its photon map, on the same pixel axes."""
    top, left = (max(0, (side - 60 // cell_px) // 2) for side in photons.shape)
    cells = photons[top : top + 60 // cell_px, left : left + 60 // cell_px]
    pixels = frame[
        top * cell_px : (top + len(cells)) * cell_px, left * cell_px : (left + cells.shape[1]) * cell_px
    ]
    extent = np.array([left, left + cells.shape[1], top + len(cells), top]) * cell_px - 0.5
    for panel, image, name in zip(axes, (pixels, cells), (title, "Photons a cell"), strict=False):
        drawn = panel.imshow(image, extent=extent, cmap="magma", interpolation="nearest")
        panel.figure.colorbar(
            drawn, ax=panel, pad=0.01, shrink=0.85, ticks=MaxNLocator(5, integer=image is cells)
        )
        panel.set(title=name, xlabel="Column", ylabel="Row")


def _draw_sample(axes: Any, counting: Counting, sample: Batch) -> None:
    frame = np.where(counting.good, sample.data[0].reshape(counting.good.shape), np.nan)[0]
    photons = counting.count(sample.data[:1])[0, 0].clip(0)
    draw_frame(axes, frame, photons, counting.counter.cell_px, f"Frame {sample.index[0]}")


def _draw_mean(axes: Any, mean: Array, title: str) -> None:
    image = mean.reshape(-1, mean.shape[-1])
    top = np.quantile(image[image > 0], 0.99) if image.any() else 1
    axes.figure.colorbar(
        axes.imshow(image, cmap="viridis", vmin=0, vmax=top, aspect="auto"), ax=axes, pad=0.01
    )
    axes.set(title=title, xlabel="Cell column", ylabel="Cell row")


def photons_figure(analysis: Photons, sample: Batch, result: Result) -> Figure:
    figure, axes = panels(2, 2, 4.4, 3.6)
    _draw_sample(axes, analysis.counting, sample)
    _draw_mean(axes[2], result["mean_photons"], "Mean photons a cell")
    seen = result["histogram"][1:31]
    axes[3].bar(np.flatnonzero(seen) + 1, seen[seen > 0], log=bool(seen.any()))
    axes[3].set(title=f"{result.summary['photons']:,} photons", xlabel="Photons in a cell", ylabel="Cells")
    axes[3].locator_params(axis="x", integer=True)
    return figure


def _axis(quantity: Quantity, dimension: int) -> Axis:
    axis = quantity.axes[dimension]
    assert axis
    return axis


def _label(axis: Axis) -> str:
    return plain(
        axis.name.title() if len(axis.name) > 1 else axis.name
    ) + f" ({plain(axis.units).replace('angstrom', 'Å')})" * bool(axis.units)


def contrast_figure(analysis: Contrast, sample: Batch, result: Result) -> Figure:
    figure, axes = panels(2, 3, 4.2, 3.5)
    _draw_sample(axes, analysis.counting, sample)
    _draw_mean(axes[2], result["mean_photons"], "Mean photons in the cells used")
    beta, by_level, seen = (result.quantities[name] for name in ("beta", "level_beta", "probability"))
    regions, grouped = _axis(beta, -1), beta.data.ndim == 2
    assert beta.errors is not None and by_level.errors is not None and seen.errors is not None
    if not grouped:
        axes[3].errorbar(regions.values, beta.data, beta.errors, fmt="o", capsize=3, label="β")
        axes[3].plot(regions.values, result["raw_beta"], "x", color="grey", label="raw")
        axes[3].set(xlabel=_label(regions), xticks=regions.values[:: 1 + len(regions.values) // 6])
    for at in range(0, len(regions.values), -(-len(regions.values) // _MOST_CURVES)):
        name = f"{regions.name} {regions.values[at]:g}"
        good = by_level.errors[:, at] < 4 * np.nanmin(by_level.errors[:, at], initial=np.inf)
        if grouped:
            axes[3].errorbar(
                _axis(beta, 0).values, beta.data[:, at], beta.errors[:, at], fmt="o-", capsize=3, label=name
            )
            axes[3].set_xlabel(plain(str(analysis.plan.grouping.name)))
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


def dynamics_figure(analysis: Dynamics, sample: Batch, result: Result) -> Figure:
    figure, axes = panels(1, 2, 5, 3.8)
    isf, tau = result.quantities["isf"], result.quantities["tau"]
    regions, times = _axis(isf, 0), _axis(isf, 1)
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
    axes[0].set(title="Measured and fitted", xlabel=_label(times), ylabel=isf.title)
    if times.values.min() > 0:
        axes[0].set_xscale("log")
        axes[0].xaxis.set_minor_formatter(NullFormatter())
    axes[0].legend(fontsize="small")
    axes[1].errorbar(regions.values, tau.data, tau.errors, fmt="o", capsize=3)
    axes[1].set(
        title="Relaxation time",
        xlabel=_label(regions),
        ylabel="τ" + f" ({plain(tau.units)})" * bool(tau.units),
        ylim=(0, None),
    )
    axes[1].set_xticks(regions.values[:: 1 + len(regions.values) // 6])
    return figure


def calibration_figure(found: Calibration) -> Figure:
    figure, axes = panels(1, 3, 4.3)
    detector, fit = found.detector, found.fit
    for panel, spectrum, fitted in zip(axes, fit.spectra, fit.fitted, strict=False):
        side, widths = len(spectrum.window), np.diff(spectrum.edges)
        charge = spectrum.edges[:-1] + widths / 2 - side**2 * fit.response.pedestal
        panel.semilogy(
            charge,
            np.where(spectrum.counts > 0, spectrum.counts, np.nan)[:-1] / widths,
            ".",
            label="measured",
        )
        panel.semilogy(charge, np.where(fitted > 0.3, fitted, np.nan)[:-1] / widths, label="fit")
        for photons in (1, 2, 3):
            panel.axvline(photons * detector.adu_per_photon, color="grey", linewidth=0.5)
        panel.set(
            title=f"Sums of {side} × {side} pixels", xlabel="ADU above the pedestal", ylabel="Sums an ADU"
        )
    axes[0].legend()
    figure.suptitle(detector.describe())
    return figure
