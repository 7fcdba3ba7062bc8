"""Measure one electron's charge, from how a scan's lines scatter from shot to shot.

Counted electrons give an area whose variance is its mean times ⟨q²⟩ / ⟨q⟩. In that unit, a tube's signal
scatters as a Poisson count does, whatever the spread of its pulse heights.
"""

from collections.abc import Iterable

import numpy as np

from felsight.core.arrays import IntArray
from felsight.core.batch import Batch
from felsight.core.errors import InputError
from felsight.streaking.tubes.clipping import clipped
from felsight.streaking.tubes.digitiser import Digitiser
from felsight.streaking.tubes.photolines import Photolines
from felsight.streaking.tubes.response import without_response

# A line's area is taken this many standard deviations each way.
_LINE_REACH = 3
# If more than this share of the lines clip, their mean shape is not the tubes' response.
_MOST_CLIPPED = 0.02


def _stretches(lines: Photolines, step: int) -> dict[int, slice]:
    """Return the samples of the line, in each tube that has one at this step."""
    centres, reaches = lines.centre[step], _LINE_REACH * lines.sigma[step]
    return {
        tube: slice(max(round(centres[tube] - reaches[tube]), 0), round(centres[tube] + reaches[tube]) + 1)
        for tube in np.flatnonzero(np.isfinite(centres)).tolist()
    }


def electron_charge(
    scan: Iterable[tuple[Batch, IntArray]], digitiser: Digitiser, lines: Photolines
) -> float | None:
    """Return the charge. Tubes are compared within a shot, so the pulse energy drops out."""
    scatter = signal = 0.0
    seen = clipping = 0
    for batch, steps in scan:
        traces = without_response(digitiser.upright(batch), lines.responses.tolist())
        noise = digitiser.noise(batch)
        for step in np.unique(steps[steps >= 0]):
            rows, stretches = steps == step, _stretches(lines, step)
            if len(stretches) < 2:
                continue
            areas = np.array([traces[rows, tube, at].sum(axis=1) for tube, at in stretches.items()]).T
            areas = areas[np.isfinite(areas).all(axis=1)]
            shares = lines.area[step, list(stretches)] / np.nansum(lines.area[step])
            scatter += ((areas - np.outer(areas.sum(axis=1), shares)) ** 2).sum()
            signal += areas.sum() * (1 - (shares**2).sum())
            for tube, at in stretches.items():
                scatter -= len(areas) * noise[tube] ** 2 * (at.stop - at.start)
                clipping += clipped(batch.data[rows, tube, at], digitiser.polarity).sum()
                seen += rows.sum()
    if clipping > _MOST_CLIPPED * seen:
        raise InputError(
            f"The photoline clips in {clipping / seen:.0%} of the scan's traces, "
            "which spoils its shape and area. Repeat the scan with a lower gain or fewer electrons."
        )
    return float(scatter / signal) if scatter > 0 and signal > 0 else None
