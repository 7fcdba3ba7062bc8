"""Add up typed records field by field, and turn them into named arrays for a file and back.

A record is a dataclass or a named tuple. Its fields hold numbers, text, arrays, other records, or
dictionaries of those. No analysis needs code of its own to merge its sums or to store them.
"""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

from felsight.core.arrays import Array
from felsight.core.events import SparseSum

Record = TypeVar("Record")
# Reading builds these classes and no others, so a stored record cannot run code as a pickle can.
_STORABLE: dict[str, type] = {}
# The name of the array that holds a record's classes, keys and single numbers, as JSON.
_OUTLINE = "outline"


def storable(kind: type[Record]) -> type[Record]:
    """Mark a class as a record that may be written to unfinished work and read back."""
    _STORABLE[kind.__name__] = kind
    return kind


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, tuple):
        return record._asdict()  # type: ignore[attr-defined]
    return {field.name: getattr(record, field.name) for field in fields(record)}


def merge(total: Record, more: Record, in_place: bool = False) -> Record:
    """Return the sum of two records of one class.

    Arrays and numbers add, dataclasses merge field by field, and dictionaries merge by key. None and a
    missing key count as zero. Neither record is changed, unless `in_place` lets a `SparseSum` be added
    straight to the array in `total`, which spares each batch the copy of a whole frame.
    """
    return _sum(total, more, in_place)


def _sum(total: Any, more: Any, in_place: bool) -> Any:
    if total is None or more is None:
        return more if total is None else total
    if isinstance(more, SparseSum):
        dense = np.asarray(total) if in_place else np.array(total)
        more.add_to(dense)
        return dense
    if isinstance(more, dict):
        merged = total.copy()
        for key, value in more.items():
            merged[key] = _sum(total.get(key), value, in_place)
        return merged
    if is_dataclass(more):
        return type(total)(**_sum(_fields(total), _fields(more), in_place))
    return total + more


def as_named_arrays(record: object) -> dict[str, Array]:
    """Return a record's arrays, each named by the fields that lead to it, and an outline of all the rest."""
    arrays: dict[str, Array] = {}

    def outline(value: Any, path: str) -> Any:
        kind = type(value).__name__
        if kind in _STORABLE:
            parts = {name: outline(part, f"{path}.{name}") for name, part in _fields(value).items()}
            return {"record": kind, "fields": list(parts.items())}
        if isinstance(value, dict):
            # Keys may hold any character, so they stay in the outline and out of the arrays' names.
            items = [
                (outline(key, path), outline(part, f"{path}.{number}"))
                for number, (key, part) in enumerate(value.items())
            ]
            return {"counter" if isinstance(value, Counter) else "dictionary": items}
        if isinstance(value, np.ndarray | SparseSum):
            arrays[path] = np.asarray(value)
            return {"array": path, "dtype": arrays[path].dtype.str}
        return value.item() if isinstance(value, np.generic) else value

    text = json.dumps(outline(record, type(record).__name__))
    return arrays | {_OUTLINE: np.array(text.encode())}


def from_named_arrays(arrays: Mapping[str, Any]) -> Any:
    """Return the record that `as_named_arrays` took apart. `arrays` may be an HDF5 group or an .npz file."""

    def rebuilt(part: dict[str, Any]) -> Any:
        if "record" in part:
            return _STORABLE[part["record"]](**dict(part["fields"]))
        if "array" in part:
            return np.asarray(arrays[part["array"]]).astype(part["dtype"], copy=False)
        return Counter(dict(part["counter"])) if "counter" in part else dict(part["dictionary"])

    return json.loads(np.asarray(arrays[_OUTLINE]).item(), object_hook=rebuilt)
