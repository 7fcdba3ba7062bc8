"""The figure of the tubes' calibration."""

import numpy as np
from matplotlib.figure import Figure

from felsight.core.figures import panels
from felsight.streaking.tubes.calibration import RingCalibration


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
