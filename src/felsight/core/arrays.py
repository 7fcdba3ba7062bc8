"""Array types and helpers, and the decorator for compiled loops."""

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]
Index = int | np.integer[Any]

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile with Numba, cached on disk. Sums may be reordered, but NaN keeps its meaning."""
    jit = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
    return cast(Function, jit(function))


def interpolation_weights(
    at: FloatArray | float, nodes: FloatArray, period: float | None = None
) -> FloatArray:
    """Each node's share in linear interpolation at each point, (node, point)."""
    return np.array([np.interp(at, nodes, unit, period=period) for unit in np.eye(len(nodes))])


def digest(array: Array) -> str:
    """Stands for an array in a result's settings."""
    return hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()
