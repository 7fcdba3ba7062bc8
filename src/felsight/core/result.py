"""What an analysis gives back."""

import math
from dataclasses import dataclass, field
from typing import Any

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


def plain(value: Any) -> Any:
    """As JSON can hold it: lists for arrays, and null for a number that is not known."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
