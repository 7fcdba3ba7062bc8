"""The figure of a detector's calibration."""

import numpy as np
from matplotlib.figure import Figure

from felsight.core.figures import panels
from felsight.xpfs.calibration.constants import Calibration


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
