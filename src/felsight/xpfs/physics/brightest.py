"""Tell how bright speckle can make a cell."""

import numpy as np

from felsight.core.compiling import compiled
from felsight.xpfs.physics import count_law

# So few photons in a cell can always be light.
NEVER_CUT = 4
_MEANS = np.geomspace(1e-5, 1e6, 221)
# At β = 1, weighting cells by their pairs k(k − 1) leaves k − 2 a negative binomial of three modes.
# Cutting above this loses a ten-thousandth of the pairs.
MOST = (2 + count_law.upper_limit(1e-4, 3 * _MEANS, 1 / 3)).clip(NEVER_CUT).astype(np.int64)
_LOG_FIRST, _LOG_STEP = np.log(_MEANS[0]), np.log(_MEANS[1] / _MEANS[0])


@compiled
def most_photons(mean: float) -> int:
    """Return the largest count that fully coherent speckle of this mean gives, as far as β can tell."""
    return MOST[min(max(int((np.log(mean + 1e-30) - _LOG_FIRST) / _LOG_STEP) + 1, 0), len(MOST) - 1)]
