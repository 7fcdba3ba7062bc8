"""Find the order of a detector's axes on the Karabo bridge.

Online, AGIPD, LPD and DSSC come as ([module,] fast, slow, pulse), the reverse of their files. JUNGFRAU comes
as ([module,] row, column, cell) and ePix100 as (row, column, 1). Served files keep their own order.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from felsight.core.arrays import Array
from felsight.core.pixels import EPIX100_STORED
from felsight.io.facilities.euxfel_sources import LABEL_KEYS, Part
from felsight.io.streams.messages import StreamRequest

# (slow, fast) of a module, by the detector's name in its source.
_MODULES = {"AGIPD": (512, 128), "DSSC": (128, 512), "LPD": (256, 256)}


def _keeps_rows_and_columns(part: Part) -> bool:
    """JUNGFRAU, ePix100 and cameras have keys under "data.", the megahertz detectors under "image."."""
    return part.key.startswith("data.")


def _pulse_count(keys: Mapping[str, Any]) -> int | None:
    labels = (key for names in LABEL_KEYS.values() for key in names)
    return next((np.size(keys[key]) for key in labels if key in keys), None)


def _pulses_come_first(part: Part, shape: tuple[int, ...], keys: Mapping[str, Any]) -> bool:
    """Decide by the first piece of evidence that fits only one of the two orders."""
    pulses = _pulse_count(keys)
    module = next((sides for detector, sides in _MODULES.items() if detector in part.source), None)
    if (shape[0] == pulses) != (shape[-1] == pulses):
        return shape[0] == pulses
    if _keeps_rows_and_columns(part):
        # These have far fewer cells than rows.
        return shape[-1] >= shape[-3]
    if module and (shape[-2:] == module) != (shape[-3:-1] == module[::-1]):
        return shape[-2:] == module
    # EXtra-data's file server repeats a source's metadata among its keys.
    return "metadata" in keys


def shots_first(array: Array, part: Part, keys: Mapping[str, Any], request: StreamRequest) -> Array:
    """Return one source's array as (shot, [module,] ...). `keys` are all that the source sent."""
    if array.ndim < 3:
        return array
    if request.detail in ("pulses-first", "pulses-last"):
        as_in_files = request.detail == "pulses-first"
    elif request.wanted.ring:
        as_in_files = request.wanted.suits(array.shape)
    elif array.ndim == 3 and array.shape[1:] == EPIX100_STORED:
        # An ePix100 has no cells, so these are modules.
        return array[None]
    else:
        as_in_files = _pulses_come_first(part, array.shape, keys)
    if as_in_files:
        return array
    pulses_first = np.moveaxis(array, -1, 0)
    return pulses_first if _keeps_rows_and_columns(part) else pulses_first.swapaxes(-1, -2)
