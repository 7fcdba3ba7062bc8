"""What an analysis gives back."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from felsight.core.arrays import Array


@dataclass(frozen=True)
class Axis:
    name: str
    values: Array
    units: str = ""


@dataclass(frozen=True)
class Quantity:
    """An array with its meaning. `axes` covers the last dimensions; None marks one with no coordinates."""

    data: Array
    title: str
    units: str = ""
    axes: tuple[Axis | None, ...] = ()
    errors: Array | None = None


Quantities = dict[str, Quantity]


@dataclass(frozen=True)
class Result:
    quantities: Quantities = field(default_factory=dict)
    # The same findings twice: for programs, and for people.
    summary: dict[str, Any] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)

    def __getitem__(self, name: str) -> Array:
        return self.quantities[name].data


def flattened(quantities: Quantities) -> dict[str, Array]:
    """For a summary: each quantity's data under its name, and its errors under NAME_errors."""
    found = {}
    for name, quantity in quantities.items():
        found[name] = quantity.data
        if quantity.errors is not None:
            found[f"{name}_errors"] = quantity.errors
    return found


def concatenated(pieces: list[Quantities]) -> Quantities:
    """The per-shot quantities of several batches, end to end."""
    whole = {}
    for name, first in pieces[0].items():
        parts: list[Any] = [piece[name] for piece in pieces]
        errors = None if first.errors is None else np.concatenate([part.errors for part in parts])
        whole[name] = replace(first, data=np.concatenate([part.data for part in parts]), errors=errors)
    return whole


def plain(value: Any) -> Any:
    """As JSON can hold it: lists for arrays, and null for a number that is not known."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
