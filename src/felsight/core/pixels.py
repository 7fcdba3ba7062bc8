"""Values that detectors write in place of a measurement."""

import numpy as np

from felsight.core.arrays import Array, BoolArray
from felsight.core.batch import MISSING


def top_mark(dtype: np.dtype) -> float:
    """The type's largest value, which marks Eiger's gaps and any detector's saturation."""
    return float(np.iinfo(dtype).max) if dtype.kind in "iu" else np.inf


def marked(frames: Array, counted: bool) -> BoolArray:
    """Pixels with no measurement. In `counted` frames that includes Pilatus's -1 and -2."""
    if frames.dtype.kind == "f":
        marks = ~np.isfinite(frames) | (frames == MISSING)
    elif frames.itemsize == 1:
        # 255 is an ordinary value in a picture. A gap between modules crosses the whole frame.
        full = frames == np.iinfo(frames.dtype).max
        marks = full.all(axis=-1, keepdims=True) | full.all(axis=-2, keepdims=True)
    else:
        marks = (frames == np.iinfo(frames.dtype).max) | (frames == MISSING)
    return marks | (frames == -1) | (frames == -2) if counted else marks
