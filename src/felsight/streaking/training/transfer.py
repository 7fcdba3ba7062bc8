"""A ring network's weights, resampled onto another ring's tubes and bins as the start of its training."""

import numpy as np

from felsight.core.arrays import FloatArray, interpolation_weights
from felsight.streaking.physics.instrument import Instrument


def _from_peak(ring: Instrument) -> FloatArray:
    """Each tube's angle from the emission peak, as the network sees it: an even ring's shots are turned."""
    if ring.is_even:
        return np.linspace(0, 360, ring.shape[1], endpoint=False) - 90
    return np.asarray(ring.angles_deg) - ring.polarisation_deg


def onto_ring(weights: dict[str, FloatArray], old: Instrument, new: Instrument) -> dict[str, FloatArray]:
    """A layer that writes to every tube or row has its output resampled; one that reads them, its input."""
    _, _, rows, tubes = weights["position"].shape
    patch = len(weights["head.weight"]) // 2
    old_rows, new_rows = ((np.arange(n) + 0.5) / n for n in (rows, -(-new.energy_bins // patch)))
    to_rows, from_rows = (
        interpolation_weights(new_rows, old_rows).T,
        interpolation_weights(old_rows, new_rows),
    )
    old_tubes, new_tubes = _from_peak(old), _from_peak(new)
    to_tubes = interpolation_weights(new_tubes, old_tubes, 360).T
    from_tubes = interpolation_weights(old_tubes, new_tubes, 360)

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
