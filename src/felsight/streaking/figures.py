"""The figures that the streaking commands save."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.batch import Batch
from felsight.core.figures import panels, plain
from felsight.core.result import Result
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.restoration.analysis import Restoration
from felsight.streaking.retrieval.analysis import PulseAnalysis
from felsight.streaking.simulation.shots import Simulated
from felsight.streaking.tubes.calibration import RingCalibration
from felsight.streaking.tubes.intake import Shots


def draw_shot(
    axes: Any,
    image: FloatArray,
    instrument: Instrument,
    title: str,
    failed: BoolArray | None = None,
    top: float | None = None,
) -> None:
    energy, tubes = instrument.energy_axis, image.shape[1]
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
    axes.figure.colorbar(drawn, ax=axes, pad=0.01)
    axes.set(
        title=plain(title),
        xlabel="Detector",
        ylabel=f"Energy ({energy.units})",
        xticks=range(1, tubes + 1, 1 + tubes // 6),
    )
    if failed is not None and failed.any():
        axes.plot(
            np.flatnonzero(failed) + 1,
            np.full(failed.sum(), energy.values[2]),
            "x",
            color="cyan",
            label="failed",
        )
        axes.legend(loc="upper right", fontsize="small")


def _draw_ring(axes: Any, result: Result) -> None:
    """The saturation check where there is a monitor, and the failures otherwise."""
    if saturation := result.quantities.get("saturation"):
        assert saturation.axes[0]
        x, low = saturation.axes[0].values, slice(len(saturation.data) // 2)
        axes.errorbar(x, saturation.data, saturation.errors, fmt=".", label="measured")
        axes.plot(
            [0, x[-1]],
            [0, x[-1] * saturation.data[low].sum() / x[low].sum()],
            label="line through the dimmer half",
        )
        axes.set(title="Saturation check", xlabel="Monitor", ylabel="Total signal")
        axes.legend(fontsize="small")
        return
    share = 100 * result["failed_share"]
    axes.bar(np.arange(1, len(share) + 1), share)
    axes.set(
        title="Failed detectors" if share.any() else "No detector failed",
        xlabel="Detector",
        ylabel="Shots (%)",
        ylim=(0, 105),
    )
    axes.set_xticks(range(1, len(share) + 1, 1 + len(share) // 8))


def _typical(shots: Shots) -> int:
    return int(np.argsort(shots.images.sum(axis=(1, 2)))[len(shots.images) * 2 // 3])


def restoration_figure(analysis: Restoration, sample: Batch, result: Result) -> Figure:
    figure, axes = panels(1, 4, 3.5)
    shots, instrument = analysis.ring.shots(sample[: analysis.block]), analysis.ring.instrument
    if len(shots.images):
        at = _typical(shots)
        restored, errors = analysis.restorer(shots.images[at : at + 1], shots.failed[at : at + 1])
        draw_shot(
            axes[0], shots.images[at], instrument, f"Shot {shots.batch.index[at]}, measured", shots.failed[at]
        )
        draw_shot(axes[1], restored[0], instrument, "Restored")
        if errors is None:
            axes[2].set_visible(False)
        else:
            draw_shot(axes[2], errors[0], instrument, "Standard error")
    _draw_ring(axes[3], result)
    return figure


def pulses_figure(analysis: PulseAnalysis, sample: Batch, result: Result) -> Figure:
    figure, axes = panels(2, 3)
    shots, instrument = analysis.ring.shots(sample[:12]), analysis.ring.instrument
    if len(shots.images):
        found = analysis.process(sample[:12]).per_shot
        at = int(np.argmax(found["trusted"].data))
        draw_shot(
            axes[0],
            shots.images[at],
            instrument,
            f"Shot {shots.batch.index[at]}: kick {found['kick'].data[at]:.1f} eV",
            shots.failed[at],
        )
        energy = instrument.energy_axis
        time = (
            np.arange(found["profile"].data.shape[1]) * instrument.period_fs / found["profile"].data.shape[1]
        )
        axes[1].pcolormesh(time, energy.values, found["spectrogram"].data[at], cmap="magma")
        axes[1].set(
            title="Spectrogram", xlabel="Time in the laser period (fs)", ylabel=f"Energy ({energy.units})"
        )
        axes[2].plot(time, found["profile"].data[at])
        title = (
            f"FWHM {found['duration'].data[at]:.1f} fs"
            if found["trusted"].data[at]
            else "Flagged: not to be trusted"
        )
        axes[2].set(title=title, xlabel="Time in the laser period (fs)", ylabel="Signal")
    for panel, name, title in ((axes[3], "kick", "All shots"), (axes[4], "duration", "Unflagged shots")):
        histogram = result.quantities[f"{name}_histogram"]
        assert histogram.axes[0]
        panel.hist(histogram.axes[0].values, 40, weights=histogram.data)
        panel.set(title=title, xlabel=f"{name.title()} ({histogram.axes[0].units})", ylabel="Shots")
    _draw_ring(axes[5], result)
    return figure


def simulation_figure(shots: Simulated, instrument: Instrument) -> Figure:
    figure, axes = panels(1, 2)
    draw_shot(axes[0], shots.noisy[0], instrument, "Shot 0", shots.failed[0])
    draw_shot(axes[1], shots.clean[0], instrument, f"Without noise; kick {shots.kicks_ev[0]:.1f} eV")
    return figure


def calibration_figure(found: RingCalibration) -> Figure:
    figure, axes = panels(1, 3, 4.3)
    scan = found.scan
    for number, tube in zip(np.unique(scan.tube), found.instrument.tubes, strict=True):
        rows = (scan.tube == number) & found.used
        energies = np.linspace(np.nanmin(scan.energy_ev), np.nanmax(scan.energy_ev))
        colour = axes[0].plot(tube.sample(energies), energies, linewidth=0.7)[0].get_color()
        axes[0].plot(scan.peak_sample[rows], scan.energy_ev[rows], ".", color=colour)
        axes[1].plot(scan.energy_ev[rows], found.residual_ev[rows], ".", color=colour)
        axes[2].semilogy(energies, np.interp(energies, tube.transmission_ev, tube.transmission), color=colour)
    if not found.used.all():
        axes[0].plot(scan.peak_sample[~found.used], scan.energy_ev[~found.used], "kx", label="left out")
        axes[0].legend()
    axes[0].set(title="One colour a tube", xlabel="Flight time (samples)", ylabel="Energy (eV)")
    axes[1].set(title=f"{found.rms_ev:.2f} eV rms", xlabel="Energy (eV)", ylabel="Law less scan (eV)")
    axes[2].set(title="Transmission", xlabel="Energy (eV)", ylabel="Relative to the median")
    return figure
