"""The patch network on the CPU, reading each cell's pixels where they lie in the frame."""

from dataclasses import dataclass

import numpy as np

from felsight.core.arrays import FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.learning.layers import PLACES, UNITS, packed, run_layer
from felsight.xpfs.physics.patches import MARGIN_PX

_PASS = 8 * PLACES


@compiled
def _corrections(
    pixels: FloatArray, corners: IntArray, patch: IntArray, layers: tuple[FloatArray, ...], head: FloatArray
) -> FloatArray:
    width = UNITS * max([len(layer) for layer in layers])
    hidden = np.empty((2, _PASS * width), np.float32)
    rows, units = np.arange(_PASS) * width, np.arange(width)
    found, whole_pass = np.empty(len(corners), np.float32), np.zeros(_PASS, np.int64)
    for at in range(0, len(corners), _PASS):
        count = min(_PASS, len(corners) - at)
        whole_pass[:count] = corners[at : at + count]
        values, starts, offsets = pixels, whole_pass, patch
        for depth, layer in enumerate(layers):
            out = hidden[depth % 2]
            run_layer(values, starts, offsets, layer, out, rows, False, True)
            values, starts, offsets = out, rows, units[: len(layer) * UNITS]
        for cell in range(count):
            total = head[-1]
            for unit in range(len(head) - 1):
                total += out[np.uint64(cell * width + unit)] * head[unit]
            found[at + cell] = total
    return found


@dataclass(frozen=True)
class DenseLayers:
    cell_px: int
    layers: tuple[FloatArray, ...]
    # The last layer's weights, and then its bias.
    head: FloatArray

    @classmethod
    def of(cls, weights: dict[str, FloatArray], cell_px: int, conditions: FloatArray) -> "DenseLayers":
        """From a PatchNetwork's weights. A detector's `conditions` are constant, and so join the bias."""
        inputs, layers = (cell_px + 2 * MARGIN_PX) ** 2, []
        for name in sorted(name for name in weights if name.startswith("layers") and name.endswith("weight")):
            matrix, told = np.hsplit(weights[name], [inputs])
            # The compiled loop checks nothing, and these weights come from a file.
            if matrix.shape[1] != inputs or len(matrix) % UNITS:
                raise ValueError(f"{name} has the shape {weights[name].shape}")
            bias = weights[name.replace("weight", "bias")] + told @ conditions[: told.shape[1]]
            layers.append(packed(matrix, bias))
            inputs = len(matrix)
        return cls(
            cell_px, tuple(layers), np.r_[weights["head.weight"].reshape(inputs), weights["head.bias"]]
        )

    def corrections(self, charge: FloatArray, corners: IntArray) -> FloatArray:
        """What to add to the charge of the cells whose patches begin at these flat places in `charge`."""
        side = np.arange(self.cell_px + 2 * MARGIN_PX)
        patch = (side[:, None] * charge.shape[2] + side).ravel()
        return _corrections(charge.reshape(-1), corners, patch, self.layers, self.head)
