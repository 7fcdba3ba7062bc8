"""PACMAN is the field's standard retrieval and the baseline for ours.

For a kick, take the partial wave that overlaps the residual most, subtract a little of it, clip at zero, and
repeat. The tally of picks is the spectrogram, and the kick that leaves the least is the answer.
"""

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.compiling import compiled
from felsight.streaking.retrieval.waves import overlap, padded_length, project, wave_taps

# Together the portions that are subtracted hold as much as the shot does.
_ITERATIONS = 300


@compiled
def _subtract_waves(
    measured: FloatArray, weights: FloatArray, pattern: FloatArray, kick: float
) -> tuple[float, FloatArray, FloatArray]:
    """Return what is left, the tally (time, energy), and the image (detector, energy) of that tally."""
    tubes, bins = measured.shape
    margin = int(kick * np.abs(pattern).max()) + 2
    starts, late = wave_taps(pattern, kick, margin)
    weighted = np.zeros((tubes, padded_length(bins) + 2 * margin + 2), np.float32)
    weighted[:, margin : margin + bins] = measured * weights[:, None]
    portion, back = measured.sum() / (_ITERATIONS * weights.sum()), np.empty(padded_length(bins), np.float32)
    tally = np.zeros((len(pattern), padded_length(bins) + 1), np.float32)
    for _ in range(_ITERATIONS):
        most, when, where = np.float32(0), 0, 0
        for phase in range(len(pattern)):
            overlap(weighted, phase, starts, late, back)
            back[bins:] = 0
            # Counting vectorises, where a search for the largest does not.
            beaten = 0
            for value in back:
                beaten += int(value > most)
            if beaten:
                when, where = phase, int(back.argmax())
                most = back[where]
        if most > 0:
            tally[when, where + 1] += portion
        for tube in range(tubes):
            at, taken = starts[when, tube] + where, portion * weights[tube] ** 2
            weighted[tube, at] = max(weighted[tube, at] - taken * (1 - late[when, tube]), 0)
            weighted[tube, at + 1] = max(weighted[tube, at + 1] - taken * late[when, tube], 0)
    left = (weighted.sum(axis=1) / weights).sum()
    project(tally, np.arange(len(pattern)), starts, late, weighted)
    return left, tally, weighted[:, margin : margin + bins] * weights[:, None]


def pacman(
    measured: FloatArray, weights: FloatArray, pattern: FloatArray, largest: float
) -> tuple[float, FloatArray, FloatArray]:
    """Return the kick in bins, the spectrogram (energy, time) of sum 1, and the fit (detector, energy).

    Kicks are tried a bin apart, and then a quarter of a bin apart near the best.
    """

    def left_by(kick: float) -> float:
        left, _, _ = _subtract_waves(measured, weights, pattern, kick)
        return left

    def best(kicks: FloatArray) -> float:
        return float(min(kicks.clip(0, largest), key=left_by))

    kick = best(best(np.arange(0, largest + 0.5)) + np.arange(-3, 4) / 4)
    _, tally, model = _subtract_waves(measured, weights, pattern, kick)
    return kick, tally[:, 1 : measured.shape[1] + 1].T / tally.sum(), model
