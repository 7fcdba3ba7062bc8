"""A ring network's weights, resampled onto another ring's tubes and bins as the start of its training."""

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.streaking.instrument import Instrument


def _from_peak(ring: Instrument) -> FloatArray:
    """Each tube's angle from the emission peak, as the network sees it: an even ring's shots are turned."""
    if ring.is_even:
        return np.linspace(0, 360, ring.shape[1], endpoint=False) - 90
    return np.asarray(ring.angles_deg) - ring.polarisation_deg


def _resampling(new: FloatArray, old: FloatArray, period: float | None = None) -> FloatArray:
    """The matrix (new, old) of linear interpolation."""
    return np.stack([np.interp(new, old, unit, period=period) for unit in np.eye(len(old))], axis=1)


def onto_ring(weights: dict[str, FloatArray], old: Instrument, new: Instrument) -> dict[str, FloatArray]:
    """A layer that writes to every tube or row has its output resampled; one that reads them, its input."""
    _, _, rows, tubes = weights["position"].shape
    patch = len(weights["head.weight"]) // 2
    old_rows, new_rows = ((np.arange(n) + 0.5) / n for n in (rows, -(-new.energy_bins // patch)))
    to_rows, from_rows = _resampling(new_rows, old_rows), _resampling(old_rows, new_rows).T
    old_tubes, new_tubes = _from_peak(old), _from_peak(new)
    to_tubes, from_tubes = _resampling(new_tubes, old_tubes, 360), _resampling(old_tubes, new_tubes, 360).T

    def moved(name: str, values: FloatArray) -> FloatArray:
        match name.split(".", 2)[-1]:
            case "position":
                return to_rows @ (values @ to_tubes.T if name == "position" else values)
            case "collect.weight":
                return values @ from_tubes.T
            case "spread.weight" | "spread.bias":
                return (to_tubes @ values.reshape(tubes, -1)).reshape(-1, *values.shape[1:])
            case "whole_image.2.weight":
                return (values.reshape(-1, rows) @ from_rows.T).reshape(len(values), -1)
            case "whole_image.6.weight" | "whole_image.6.bias":
                return (to_rows @ values.reshape(len(values) // rows, rows, -1)).reshape(
                    -1, *values.shape[1:]
                )
        return values

    return {name: moved(name, values).astype(values.dtype) for name, values in weights.items()}
