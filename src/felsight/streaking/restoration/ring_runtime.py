"""RingNetwork's forward pass on the CPU, without torch. The design is read from the weights' shapes.

Each shot has one record that holds all of its layers. A "map" is a view of the records, laid out as
(shot, row, tube, channel).
"""

from itertools import count, takewhile
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from felsight.core.arrays import Array, FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.learning.layers import PLACES, UNITS, packed, run_layer
from felsight.streaking.restoration.features import PLANES

_SHOTS = 4 * PLACES
_NORM_EPSILON = 1e-5


def _whole_groups(units: int) -> int:
    return units + -units % UNITS


def _places(records: Array, values: FloatArray) -> IntArray:
    """Where in a record each value of a map lies, (row, tube, channel)."""
    steps = np.tensordot(values.strides[1:], np.indices(values.shape[1:]), 1)
    return (values.ctypes.data - records.ctypes.data + steps) // values.itemsize


@compiled
def _restored(head: FloatArray, planes: FloatArray, typical: np.float32, pixels: FloatArray) -> FloatArray:
    """The images, from each patch's shifts and gains. Fills all but the first of the interval's `pixels`."""
    shots, _, bins, tubes = planes.shape
    patch, images = bins // head.shape[1], np.empty((shots, bins, tubes), np.float32)
    for shot in range(shots):
        residual = np.float32(0)
        for e in range(bins):
            row, part = divmod(e, patch)
            for tube in range(tubes):
                gain, measured = head[shot, row, tube, patch + part], planes[shot, 0, e, tube] / typical
                guess = head[shot, row, tube, part] + gain * measured
                image = (guess + np.sqrt(guess * guess + np.float32(4e-4))) * np.float32(0.5)
                images[shot, e, tube] = image
                residual += abs(measured - image)
                pixels[shot, 1, e, tube] = min(max(gain, np.float32(-2)), np.float32(2))
                pixels[shot, 2, e, tube] = planes[shot, 3, e, tube]
        pixels[shot, 3] = np.log(residual / (bins * tubes) + 1e-3)
    return images


class RingRuntime:
    def __init__(self, weights: dict[str, FloatArray], typical: float) -> None:
        self._weights, self._typical = weights, np.float32(typical)
        self._layers: dict[str, tuple[Any, ...]] = {}
        _, channels, rows, tubes = weights["position"].shape
        self._patch = weights["head.weight"].shape[0] // 2
        self._parts = list(takewhile(self._has, (f"body.{number}" for number in count())))
        trunk, squeezed = weights["body.1.expand.weight"].shape[:2]
        summary = len(weights["body.1.whole_image.2.weight"])
        shapes = {
            "planes": (PLANES, (rows + 1) * self._patch, tubes),
            "features": (rows + 2, tubes + 2, channels),
            "hidden": (rows, tubes, len(weights["body.0.mix.weight"])),
            "ring": (rows + 2, 1, trunk),
            "ring_hidden": (rows, 1, 2 * trunk),
            "squeezed": (rows, 1, _whole_groups(squeezed)),
            "summary": (2, 1, 1, summary),
            "unsqueezed": (1, 1, _whole_groups(squeezed * rows)),
            "head": (rows, tubes, UNITS),
            "pixels": (4, rows * self._patch, tubes),
            "context": (rows, tubes, channels),
        }
        self._record = np.dtype([(name, np.float32, shape) for name, shape in shapes.items()])

    def _has(self, name: str) -> bool:
        return any(key.startswith(f"{name}.") for key in self._weights)

    def _affine(self, name: str, norm: str) -> tuple[FloatArray, FloatArray]:
        """A layer's matrix and bias, with the batch normalisation after it folded in."""
        stored = self._weights
        matrix = stored[f"{name}.weight"].reshape(len(stored[f"{name}.weight"]), -1)
        bias = stored.get(f"{name}.bias", np.zeros(len(matrix), np.float32))
        if f"{norm}.weight" not in stored:
            return matrix, bias
        scale = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + _NORM_EPSILON)
        return matrix * scale[:, None], (bias - stored[f"{norm}.running_mean"]) * scale + stored[
            f"{norm}.bias"
        ]

    def _lay_out(
        self, records: Array, name: str, source: FloatArray, target: FloatArray, stride: int, norm: str
    ) -> tuple[Any, ...]:
        shape = self._weights[f"{name}.weight"].shape
        # A dense layer is a convolution over the whole map.
        kernel = shape[2:] or source.shape[1:3]
        matrix, bias = self._affine(name, norm)
        inputs = _places(records, source)[..., : matrix.shape[1] // np.prod(kernel)]
        windows = sliding_window_view(inputs, kernel, (0, 1))[::stride].reshape(-1, matrix.shape[1])
        shots, order = np.arange(_SHOTS)[:, None] * (records.itemsize // 4), windows[0].argsort()
        starts, targets = (shots + places[..., 0].ravel() for places in (windows, _places(records, target)))
        # The compiled loop checks nothing, and these weights come from a file.
        if starts.shape != targets.shape or _whole_groups(len(matrix)) > target.shape[3]:
            raise ValueError(f"{name} has the shape {shape}")
        return starts, windows[0, order] - windows[0, 0], packed(matrix[:, order], bias), targets

    def _run(
        self,
        records: Array,
        name: str,
        source: FloatArray,
        target: FloatArray,
        *,
        stride: int = 1,
        norm: str = "",
        add: bool = False,
        rectify: bool = False,
    ) -> None:
        if name not in self._layers:
            self._layers[name] = self._lay_out(records, name, source, target, stride, norm)
        starts, offsets, weights, targets = self._layers[name]
        # The last set of places may run on into the spare records behind these.
        flat, used = np.asarray(records.base), len(records) * starts.shape[1]
        used += -used % PLACES
        run_layer(flat, starts.ravel()[:used], offsets, weights, flat, targets.ravel()[:used], add, rectify)

    def _block(self, records: Array, name: str, bordered: FloatArray, hidden: FloatArray) -> None:
        tubes, reach = hidden.shape[2], self._weights[f"{name}.mix.weight"].shape[3]
        edge = (bordered.shape[2] - tubes) // 2
        inner = bordered[:, :, edge : edge + tubes]
        self._run(
            records,
            f"{name}.mix",
            bordered if reach > 1 else inner,
            hidden,
            norm=f"{name}.norm",
            rectify=True,
        )
        self._run(records, f"{name}.back", hidden, inner[:, 1:-1], add=True)

    def _trunk(self, records: Array, name: str, features: FloatArray) -> None:
        ring, whole = records["ring"][:, 1:-1], f"{name}.whole_image"
        (shots, rows), (first, second) = ring.shape[:2], records["summary"].swapaxes(0, 1)
        ring[:] = self._weights[f"{name}.position"].transpose(0, 2, 3, 1)
        self._run(records, f"{name}.collect", features, ring, add=True)
        if f"{name}.before.mix.weight" in self._weights:
            self._block(records, f"{name}.before", records["ring"], records["ring_hidden"])
        self._run(records, f"{whole}.0", ring, records["squeezed"])
        self._run(records, f"{whole}.2", records["squeezed"], first, norm=f"{whole}.3.0", rectify=True)
        self._run(records, f"{whole}.4", first, second, norm=f"{whole}.5.0", rectify=True)
        self._run(records, f"{whole}.6", second, records["unsqueezed"])
        by_row = records["unsqueezed"][..., : len(self._weights[f"{whole}.6.bias"])].reshape(
            shots, 1, -1, rows
        )
        self._run(records, f"{name}.expand", by_row.transpose(0, 3, 1, 2), ring, add=True)
        self._block(records, f"{name}.after", records["ring"], records["ring_hidden"])
        self._run(records, f"{name}.spread", ring, features.reshape(shots, rows, 1, -1), add=True)

    def _forward(self, records: Array, given: FloatArray) -> tuple[FloatArray, FloatArray]:
        patch, head, hidden = self._patch, records["head"], records["hidden"]
        planes = records["planes"][:, :, patch // 2 : -patch // 2]
        features, pixels = records["features"][:, 1:-1, 1:-1], records["pixels"]
        planes[:, :, : given.shape[2]] = given
        features[:] = np.ascontiguousarray(self._weights["position"].transpose(0, 2, 3, 1))
        by_row = records["planes"].transpose(0, 2, 3, 1)
        self._run(records, "embed", by_row, features, stride=patch, add=True, rectify=True)
        for name in self._parts:
            if f"{name}.position" in self._weights:
                self._trunk(records, name, features)
            else:
                self._block(records, name, records["features"], hidden)
        self._run(records, "head", features, head)

        image = _restored(head, planes, self._typical, pixels)
        level = np.log(np.maximum(image, 1e-6))
        np.multiply(level, 0.3, out=pixels[:, 0])
        np.tanh(np.multiply(features, 0.2, out=records["context"]), out=records["context"])
        self._run(records, "interval.pixels", pixels.transpose(0, 2, 3, 1), hidden, stride=patch)
        self._run(records, "interval.context", records["context"], hidden, add=True, rectify=True)
        self._run(records, "interval.head", hidden, head)
        return image, np.exp(head[..., :patch].swapaxes(2, 3).reshape(image.shape) + 0.5 * level - 2)

    def __call__(self, planes: FloatArray) -> FloatArray:
        shots, _, bins, tubes = planes.shape
        room = min(_SHOTS, shots + -shots % PLACES)
        records = np.zeros(room * self._record.itemsize // 4, np.float32).view(self._record)
        output = np.empty((shots, 2, bins, tubes), np.float32)
        for at in range(0, shots, _SHOTS):
            part = planes[at : at + _SHOTS]
            for plane, values in enumerate(self._forward(records[: len(part)], part)):
                np.multiply(values[:, :bins], self._typical, out=output[at : at + _SHOTS, plane])
        return output
