"""Read an option that takes one number, or the two ends of a range."""

import numpy as np

from felsight.core.errors import InputError
from felsight.options.shared import Numbers


def ends(given: Numbers, name: str) -> tuple[float, float]:
    values = np.atleast_1d(given)
    if values.shape not in ((1,), (2,)) or values.dtype.kind not in "iuf" or not values[0] <= values[-1]:
        raise InputError(f"{name} takes one number, or two with the lower one first, not {given!r}.")
    return float(values[0]), float(values[-1])
