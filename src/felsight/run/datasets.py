"""Turn a result into an xarray Dataset."""

import json
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from felsight.core.findings import Axis, Findings, Quantity, flattened, jsonable
from felsight.io.results.stored import StoredArray

# The names of dimensions without coordinates, from the last one back, where an image has them.
_IMAGE_DIMENSIONS = ("column", "row", "panel")


class _Lazy(BackendArray):
    def __init__(self, stored: StoredArray) -> None:
        self.stored, self.shape, self.dtype = stored, stored.shape, stored.dtype

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self.stored.__getitem__
        )


def _axes(quantity: Quantity) -> list[Axis]:
    """Return an axis for each dimension after the shots'. Those without coordinates count from 0."""
    sides = quantity.data.shape[quantity.per_shot :]
    given = [None] * (len(sides) - len(quantity.axes)) + list(quantity.axes)
    is_image = given[-2:] == [None, None] and len(sides) <= len(_IMAGE_DIMENSIONS)
    return [
        axis or Axis(_IMAGE_DIMENSIONS[len(sides) - 1 - at] if is_image else f"index_{at}", np.arange(side))
        for at, (axis, side) in enumerate(zip(given, sides, strict=True))
    ]


def as_dataset(found: Findings) -> xr.Dataset:
    coordinates: dict[str, xr.Variable] = {}
    variables = {}

    def dimension(axis: Axis, owner: str, earlier: list[str]) -> str:
        """The axis's own name, unless a quantity or an axis with other values has it."""
        name = axis.name
        while name in (*found, *earlier) or not np.array_equal(
            coordinates.get(name, axis.values), axis.values
        ):
            name = f"{owner}_{name}"
        coordinates[name] = xr.Variable(name, axis.values, {"units": axis.units} if axis.units else {})
        return name

    for name, quantity in found.quantities.items():
        dimensions = ["shot"] if quantity.per_shot else []
        for axis in _axes(quantity):
            dimensions.append(dimension(axis, name, dimensions))
        attributes = {"long_name": quantity.title, "units": quantity.units}
        for key, values in flattened({name: quantity}).items():
            data = indexing.LazilyIndexedArray(_Lazy(values)) if isinstance(values, StoredArray) else values
            variables[key] = xr.Variable(dimensions, data, attributes)
    # As JSON text, so that the Dataset can be written to netCDF or Zarr.
    notes = {"summary": found.summary, "settings": found.settings}
    return xr.Dataset(
        variables, coordinates, {key: json.dumps(jsonable(note)) for key, note in notes.items()}
    )
