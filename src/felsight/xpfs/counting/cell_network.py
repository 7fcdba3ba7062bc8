"""Run the patch network on the CPU, set up for one detector."""

from functools import lru_cache

import numpy as np

from felsight.core.arrays import FloatArray, IntArray
from felsight.learning.interpreter import Interpreter
from felsight.learning.model import Model
from felsight.learning.runtime import infer
from felsight.xpfs.physics.detector import Detector
from felsight.xpfs.physics.patches import MARGIN_PX, conditions, gather

# So many cells hide the cost of each call, and their hidden layers still stay in the cache.
_CELLS_PER_PASS = 1536
# A graph reads patches that have been copied out, this many at a time.
_GATHERED_CELLS = 1 << 14


@lru_cache(maxsize=16)
def _patch_offsets(side: int, width: int) -> IntArray:
    return (width * np.arange(side)[:, None] + np.arange(side)).ravel()


class CellNetwork:
    """A CellNetwork runs a model's steps on each cell's pixels where they lie, or else its graph."""

    def __init__(self, model: Model, detector: Detector, cell_px: int) -> None:
        self.cell_px, self._model, self._side = cell_px, model, cell_px + 2 * MARGIN_PX
        # A model that was trained for one detector takes no inputs that describe it.
        self._detector_inputs = conditions(detector)[: 0 if model.card.trained_for["detector"] else None]
        self._interpreter = None
        if stepped := model.stepped():
            with model.reading():
                self._interpreter = Interpreter(
                    stepped.with_last_inputs(self._detector_inputs), (self._side**2,), _CELLS_PER_PASS
                )

    def expected(self, charge: FloatArray, corners: IntArray, own: FloatArray) -> FloatArray:
        """Return the photons of the cells whose patches begin at these flat places, and hold `own` charge."""
        if not len(corners):
            return own
        if self._interpreter:
            patch = _patch_offsets(self._side, charge.shape[2])
            return own + self._interpreter.at_places(charge.reshape(-1), corners, patch)[:, 0]
        cells = np.transpose(np.unravel_index(corners, charge.shape)) // (1, self.cell_px, self.cell_px)
        parts = np.array_split(cells.astype(np.int32, order="C"), -(-len(cells) // _GATHERED_CELLS))
        patches = (gather(charge, part, self.cell_px, self._detector_inputs) for part in parts)
        return np.concatenate([infer(self._model, rows, _CELLS_PER_PASS)[:, 0] for rows in patches])
