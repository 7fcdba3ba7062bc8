"""A line that the window cuts off is one bright bin at its edge, which the network may take for a spike."""

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.streaking.restoration.shot_noise import ShotNoise

# The bin beside such a line holds between these shares of it. Beside a spike there is seldom that much.
_FLANK_SHARES = (0.03, 0.7)
# The network leaves at least this share there, where it would take out a background.
_LEAST_RESTORED_FLANK = 0.01
# Noise does not raise a bin by this many standard deviations.
_BEYOND_NOISE = 3.5


def keep_edge_lines(images: FloatArray, failed: BoolArray, noise: ShotNoise, restored: FloatArray) -> None:
    """Put back in `restored` what was measured of them."""
    for edge, beside in ((0, 1), (-1, -2)):
        measured, flank = images[:, edge], images[:, beside]
        variances = noise.electronic[:, None] ** 2 + noise.electron[:, None] * measured.clip(0)
        is_removed = measured - restored[:, edge] > _BEYOND_NOISE * np.sqrt(variances)
        has_flank = (flank > _FLANK_SHARES[0] * measured) & (flank < _FLANK_SHARES[1] * measured)
        is_line = has_flank & (restored[:, beside] > _LEAST_RESTORED_FLANK * measured)
        np.copyto(restored[:, edge], measured, where=is_removed & is_line & ~failed)
