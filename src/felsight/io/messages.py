"""The messages of LCLStreamer and of the Karabo bridge, as batches. Nothing in them is unpickled."""

import io
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from felsight.core.arrays import Array
from felsight.core.batch import Batch
from felsight.core.errors import InputError
from felsight.io.hdf5_file import written_rows
from felsight.io.layout import Wanted, choose_stack, listing

LARGEST_MESSAGE_BYTES = 1 << 31


@dataclass(frozen=True)
class Request:
    """What to take from each message: the shots, by `dataset` and its `detail`, and per-shot `values`."""

    wanted: Wanted
    dataset: str = ""
    detail: str = ""
    values: tuple[str, ...] = ()

    def pick(self, arrays: dict[str, tuple[int, ...]], name: str) -> str:
        if name and name not in arrays:
            raise InputError(f"The stream has no {name}. It holds {listing(arrays, list(arrays))}.")
        return name or choose_stack("The stream", arrays, self.wanted)

    def batch(self, stored: Array, values: dict[str, Any]) -> Batch:
        layout = self.wanted.layout(stored.shape, "The stream's data", self.detail)
        for name, value in values.items():
            if np.size(value) != 1 and len(value) != layout.shots:
                raise InputError(f"The stream has {len(value)} values of {name} for {layout.shots} shots.")
        flat = {
            name: np.ravel(v)
            if np.size(v) <= layout.shots
            else np.reshape(v, (layout.shots, -1)).mean(axis=1)
            for name, v in values.items()
        }
        per_shot = {name: np.broadcast_to(value, layout.shots).copy() for name, value in flat.items()}
        return Batch(layout.arrange(stored), np.arange(layout.shots), layout.kind, per_shot)


def lclstream_batch(frames: list[Any], request: Request) -> Batch:
    """One message is a whole HDF5 file."""
    with h5py.File(io.BytesIO(frames[-1])) as file:
        # Only what lies in the message itself: a link or a virtual dataset could name a file on this machine.
        found: dict[str, h5py.Dataset] = {}
        file.visititems(
            lambda name, item: found.update({f"/{name}": item} if isinstance(item, h5py.Dataset) else {})
        )
        found = {
            name: item
            for name, item in found.items()
            if item.shape is not None
            and item.dtype.kind in "buif"
            and not item.is_virtual
            and not item.external
        }
        shapes = {name: item.shape for name, item in found.items()}
        paths = {name: request.pick(shapes, "/" + name.strip("/")) for name in request.values}
        paths |= {
            meaning: path
            for meaning, path in (
                ("id", "/timestamp"),
                ("id", "/data/timestamp"),
                ("beam", "/lightStatus/xray"),
            )
            if path in found
        }
        stack = found[request.pick(shapes, request.dataset and "/" + request.dataset.strip("/"))]
        if stack.nbytes + sum(found[path].nbytes for path in paths.values()) > LARGEST_MESSAGE_BYTES:
            raise ValueError("it unpacks to more than 2 GiB")
        batch = request.batch(stack[()], {name: found[path][()] for name, path in paths.items()})
        return batch.without(~written_rows(stack), "never written") if len(stack) == len(batch) else batch


def lclstream_message(batch: Batch) -> bytes:
    message = io.BytesIO()
    with h5py.File(message, "w") as file:
        file["data/data"] = batch.data
        file.update(
            {
                "timestamp" if name == "id" else name.strip("/"): v
                for name, v in batch.values.items()
                if name != "beam"
            }
        )
    return message.getvalue()


def _pulses_first(array: Array, keys: dict[str, Any], request: Request) -> Array:
    """The bridge sends (modules, fast, slow, pulses), the reverse of the files, unless it replays them."""
    pulses = next((np.size(keys[key]) for key in ("image.pulseId", "image.cellId") if key in keys), None)
    as_in_files = request.detail == "pulses-first" or (
        not request.detail and array.ndim > 2 and pulses == len(array) != array.shape[-1]
    )
    if request.wanted.ring and request.detail != "pulses-last":
        as_in_files = request.wanted.suits(array.shape)
    if array.ndim < 3 or as_in_files:
        return array
    return array.transpose(3, 0, 2, 1) if array.ndim == 4 else array.T


def karabo_batch(frames: list[Any], request: Request) -> Batch:
    from karabo_bridge import deserialize

    if len(frames) < 2:
        raise InputError(
            "The sender uses version 1.0 of the Karabo bridge protocol, "
            "which can carry pickles. Set it to 2.2."
        )
    data, meta = deserialize(frames)
    items = {f"{source},{key}": value for source, keys in data.items() for key, value in keys.items()}
    shapes = {
        name: np.shape(value) for name, value in items.items() if isinstance(value, np.ndarray | int | float)
    }
    turned = {
        name: _pulses_first(items[name], data[name.split(",")[0]], request).shape
        for name, shape in shapes.items()
        if len(shape) > 1 and not name.endswith((".gain", ".mask"))
    }
    name = request.pick(shapes if request.dataset else turned, request.dataset)
    source = name.split(",")[0]
    values = {key: items[request.pick(shapes, key)] for key in request.values} | {
        "id": np.uint64(meta[source].get("timestamp.tid", 0))
    }
    return request.batch(_pulses_first(items[name], data[source], request), values)


def karabo_message(batch: Batch) -> list[Any]:
    from karabo_bridge import serialize

    array = batch.data.transpose(1, 3, 2, 0) if batch.data.ndim == 4 else batch.data.T
    keys = {"image.data": np.ascontiguousarray(array)} | {
        name: v for name, v in batch.values.items() if name not in ("id", "beam")
    }
    return serialize(
        {"replay": keys}, {"replay": {"timestamp.tid": int(batch.index[0])}}, protocol_version="2.2"
    )
