"""How bright speckle can make a cell."""

import numpy as np
from scipy import stats

from felsight.core.compiling import compiled

# So few photons in a cell can always be light.
NEVER_CUT = 4
_MEANS = np.geomspace(1e-5, 1e6, 221)
# At β = 1, weighting cells by their pairs k(k − 1) leaves k − 2 a negative binomial of three modes.
# Cutting above this loses a ten-thousandth of the pairs.
MOST = (2 + stats.nbinom.isf(1e-4, 3, 1 / (1 + _MEANS))).clip(NEVER_CUT).astype(np.int64)
_LOG_FIRST, _LOG_STEP = np.log(_MEANS[0]), np.log(_MEANS[1] / _MEANS[0])


@compiled
def most_photons(mean: float) -> int:
    """The largest count that fully coherent speckle of this mean gives, as far as the contrast can tell."""
    return MOST[min(max(int((np.log(mean + 1e-30) - _LOG_FIRST) / _LOG_STEP) + 1, 0), len(MOST) - 1)]
