"""Find flooded frames, which are far brighter than the others and lack their speckle.

A frame weighs in β as the square of its photons, so a few such frames would decide it. Brightness alone is
no fault. A bright pulse has the contrast of the rest, and a long exposure is as bright as the frames
beside it.
"""

from dataclasses import dataclass

import numpy as np

from felsight.core.arrays import Array, BoolArray, FloatArray, IntArray
from felsight.core.events import Events
from felsight.xpfs.calibration.tracking_state import Value
from felsight.xpfs.physics.brightest import most_photons

FLOODED = "flooded (far brighter than the rest, and without their speckle)"
# A frame is looked at if it has this many times the photons of the first frames' upper quartile, and of the
# lower quartile of its block. A block needs a few frames to have a say.
_BRIGHT, _FEWEST_IN_BLOCK = 3.0, 3
# It is flooded if its contrast is surely under the first share of the others', and may be under the second.
# Two pulses that share nothing still have half the contrast of one, and so pass the second test.
_SURELY_UNDER, _MAYBE_UNDER = 0.7, 0.2
# Where the others are too sparse to rule out the first contrast, a frame this bright that may have under
# the second is flooded too.
_GLARING, _SOME_CONTRAST, _NO_CONTRAST = 20.0, 0.05, 0.01
# Fewer photons than this say nothing of the contrast, in the first frames or in one.
_FEWEST_PHOTONS = 100
# Cells this far apart share the light's profile, and little of its speckle.
_FAR_CELLS = 8
# Cells beyond what speckle of this many times the frame's mean gives are cosmic rays or Bragg spots.
# They would raise the usual contrast, and a bright pulse that lacks them would then fall short of it.
_BRIGHTEST_PART = 4


@dataclass(frozen=True)
class _Pairs:
    """This gives a rough contrast without regions: photon pairs close together, over those far apart."""

    # Flat offsets between cells, and the number of pairs of good cells at each.
    near: dict[int, int]
    far: dict[int, int]

    @classmethod
    def of(cls, good: BoolArray, spreads: bool) -> "_Pairs":
        """Choose the offsets. Where charge `spreads`, pairs move to a cell's neighbours, so those count."""
        flat, columns = good.ravel(), good.shape[-1]
        steps = (1, columns - 1, columns, columns + 1)

        def counted(offsets: list[int]) -> dict[int, int]:
            possible = (offset for offset in offsets if offset < len(flat))
            return {offset: int((flat[: len(flat) - offset] & flat[offset:]).sum()) for offset in possible}

        return cls(counted([0, *steps] if spreads else [0]), counted([_FAR_CELLS * step for step in steps]))

    def _rates(self, image: Array, offsets: dict[int, int]) -> FloatArray:
        pairs = [image[: len(image) - offset] @ image[offset:] for offset in offsets]
        if 0 in offsets:
            pairs[0] -= image.sum()
        return np.divide(pairs, np.maximum(list(offsets.values()), 1))

    def contrast(self, events: Events, without_spots: bool = False) -> Value:
        """Return the frames' contrast, with its error from shot noise."""
        near, far, cells = np.zeros(len(self.near)), 0.0, max(self.near[0], 1)
        for frame, total in enumerate(events.totals()):
            own = events[frame : frame + 1].known()
            if without_spots:
                own = own.where(own.count <= most_photons(_BRIGHTEST_PART * total / cells))
            image = own.maps(np.float32).ravel()
            near += self._rates(image, self.near)
            far_pairs = float(self._rates(image, self.far) @ list(self.far.values()))
            far += far_pairs / max(sum(self.far.values()), 1)
        if not far:
            return Value(0.0, np.inf)
        # Each neighbour lies on two sides, and each pair within a cell is counted twice.
        sides = np.where(list(self.near), 2, 1)
        variance = 2 * sides.sum() + sides.sum() ** 2 / len(self.far)
        return Value(float(sides @ (near / far - 1)), float(np.sqrt(variance / (far * cells))))


@dataclass(frozen=True)
class FloodGuard:
    pairs: _Pairs
    usual_photons: float
    usual: Value
    # Frames are compared within blocks of this many, fixed by shot index.
    block: int

    @classmethod
    def of(cls, first: Events, good_cells: BoolArray, spreads: bool, block: int) -> "FloodGuard | None":
        totals = first.totals()
        usual_photons = float(np.quantile(totals, 0.75))
        ordinary = totals <= _BRIGHT * usual_photons
        if totals[ordinary].sum() < _FEWEST_PHOTONS:
            return None
        pairs = _Pairs.of(good_cells, spreads)
        return cls(pairs, usual_photons, pairs.contrast(first[ordinary], without_spots=True), block)

    def _lacks_speckle(self, own: Value, photons: int) -> bool:
        least = max(self.usual.plus(-1.5), 0)
        # With contrast a frame would have more pairs, and their number would scatter more.
        surely_under = own.plus(3 * np.sqrt(1 + least)) < _SURELY_UNDER * least
        if least and surely_under and own.plus(-2) < _MAYBE_UNDER * least:
            return True
        is_glaring = photons > _GLARING * self.usual_photons
        return is_glaring and own.plus(-3) < _NO_CONTRAST and self.usual.plus(2) > _SOME_CONTRAST

    def flooded(self, events: Events, shots: IntArray) -> BoolArray:
        """Return which frames are flooded, given their places in the run."""
        totals, blocks = events.totals(), shots // self.block
        flooded = np.zeros(len(events), bool)
        for frame in np.flatnonzero(totals > max(_BRIGHT * self.usual_photons, _FEWEST_PHOTONS)):
            beside = totals[blocks == blocks[frame]]
            if len(beside) < _FEWEST_IN_BLOCK or totals[frame] > _BRIGHT * np.quantile(beside, 0.25):
                own = self.pairs.contrast(events[frame : frame + 1])
                flooded[frame] = self._lacks_speckle(own, totals[frame])
        return flooded
