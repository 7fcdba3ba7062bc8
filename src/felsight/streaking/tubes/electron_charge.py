"""One electron's charge, from how a scan's lines scatter from shot to shot.

Counted electrons give an area whose variance is its mean times ⟨q²⟩ / ⟨q⟩. In that unit, a tube's signal
scatters as a Poisson count does, whatever the spread of its pulse heights.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from felsight.core.arrays import FloatArray, IntArray
from felsight.core.batch import Batch
from felsight.core.errors import InputError
from felsight.streaking.tubes.clipping import clipped
from felsight.streaking.tubes.digitiser import Digitiser
from felsight.streaking.tubes.response import without_response

# A line's area is taken this many standard deviations each way.
_LINE_REACH = 3
# If more than this share of the lines clip, their mean shape is not the tubes' response.
_MOST_CLIPPED = 0.02


class LinePlaces(NamedTuple):
    """Of the photoline, in samples: each is (step, tube), and NaN where none was found."""

    centre: FloatArray
    sigma: FloatArray
    area: FloatArray

    def stretch(self, step: int, tube: int) -> slice:
        centre, reach = self.centre[step, tube], _LINE_REACH * self.sigma[step, tube]
        return slice(max(round(centre - reach), 0), round(centre + reach) + 1)


def electron_charge(
    scan: Iterable[tuple[Batch, IntArray]], digitiser: Digitiser, places: LinePlaces, responses: FloatArray
) -> float | None:
    """From batches with each shot's step. Tubes are compared within a shot, so the pulse energy drops out."""
    scatter = signal = 0.0
    lines = clipping = 0
    for batch, steps in scan:
        traces, noise = without_response(digitiser.upright(batch), responses.tolist()), digitiser.noise(batch)
        for step in np.unique(steps[steps >= 0]):
            rows, tubes = steps == step, np.flatnonzero(np.isfinite(places.area[step]))
            stretches = {tube: places.stretch(step, tube) for tube in tubes.tolist()}
            if len(tubes) < 2:
                continue
            areas = np.array([traces[rows, tube, at].sum(axis=1) for tube, at in stretches.items()]).T
            areas = areas[np.isfinite(areas).all(axis=1)]
            shares, totals = places.area[step, tubes] / places.area[step, tubes].sum(), areas.sum(axis=1)
            electronic = sum(noise[tube] ** 2 * (at.stop - at.start) for tube, at in stretches.items())
            scatter += ((areas - totals[:, None] * shares) ** 2).sum() - len(areas) * electronic
            signal += totals.sum() * (1 - (shares**2).sum())
            lines += rows.sum() * len(tubes)
            clipping += sum(
                clipped(batch.data[rows, tube, at], digitiser.polarity).sum()
                for tube, at in stretches.items()
            )
    if clipping > _MOST_CLIPPED * lines:
        raise InputError(
            f"The photoline clips in {clipping / lines:.0%} of the scan's traces, "
            "which spoils its shape and area. Repeat the scan with a lower gain or fewer electrons."
        )
    return float(scatter / signal) if scatter > 0 and signal > 0 else None
