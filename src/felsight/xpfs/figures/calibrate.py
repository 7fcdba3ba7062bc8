"""Draw the figure of a detector's calibration."""

import numpy as np
from matplotlib.figure import Figure

from felsight.core.figures import panels
from felsight.core.findings import Findings


def draw(result: Findings, shot: int | None) -> Figure:
    figure, axes = panels(1, 3, 4.3)
    for side, panel in enumerate(axes, 1):
        spectrum = result.quantities[f"spectrum_{side}"]
        charge, seen, fitted = spectrum.axis(0).values, result[f"spectrum_{side}"], result[f"fit_{side}"]
        panel.semilogy(charge, np.where(seen > 0, seen, np.nan), ".", label="measured")
        # Far under the emptiest bin, the fit would only stretch the axis.
        panel.semilogy(charge, np.where(fitted > seen[seen > 0].min() / 3, fitted, np.nan), label="fit")
        whole = result.summary["adu_per_photon"] * np.arange(1, 4)
        panel.vlines(
            whole, 0, 1, "grey", transform=panel.get_xaxis_transform(), linewidth=0.5, label="1, 2, 3 photons"
        )
        panel.set(title=spectrum.title, xlabel="Charge above the pedestal (ADU)", ylabel="Sums per ADU")
    axes[0].legend()
    figure.suptitle(result.lines[0])
    return figure
