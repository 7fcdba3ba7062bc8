"""This module holds array types and helpers."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FloatArray = NDArray[np.floating[Any]]
ComplexArray = NDArray[np.complexfloating[Any, Any]]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]
Index = int | np.integer[Any]


def interpolation_weights(
    at: FloatArray | float, nodes: FloatArray, period: float | None = None
) -> FloatArray:
    """Return each node's share in linear interpolation at each point, (node, point)."""
    return np.array([np.interp(at, nodes, unit, period=period) for unit in np.eye(len(nodes))])


def as_numbers(given: float | Sequence[float] | None) -> list[float]:
    """Return one number, several or none as a list."""
    return [] if given is None else np.ravel(given).astype(float).tolist()


def digest(array: Array) -> str:
    """Return a hash that stands for an array in a result's settings."""
    return hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()


def read_only(array: Array) -> Array:
    """Return a contiguous read-only view. Mapped files are read-only, so one compiled loop serves all."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
