"""Find the rows and columns where two chips meet. Their pixels are larger, or split into two stored ones.

Everything here looks for columns. Rows are the columns of the transposed panel.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import percentile_filter

from felsight.core.arrays import BoolArray, FloatArray

# A border is up to this many columns wide. A dim one is narrower, as wider ones are the shadows of wires.
_WIDEST_BRIGHT, _WIDEST_DIM = 4, 2
# Its light over that beside it. Chips have border pixels of 1.5 to 3 times the area, or of half.
_BRIGHT_RATIOS, _DIM_RATIOS = (1.35, 3.6), (0.4, 0.7)
# Standard deviations, which some column of a detector passes by chance in one run of 10⁴.
_SIGNIFICANT = 5.5
# The scatter of this many columns nearby shows what static speckle adds to the shot noise.
_NEARBY_COLUMNS = 49
# Three quarters of a normal distribution lie within this many standard deviations.
_THREE_QUARTERS = 1.15
# A border runs the whole way: over so many stretches, its mean excess passes this many standard errors.
_STRETCHES, _ALL_ALONG = 24, 5.0
# Beside a border the light changes by under this share of the step. The flanks of a real ridge go on falling.
_FLATTEST_FLANK = 0.4
# Two halves of one pixel differ in under this share of the cases in which true neighbours do.
_SPLIT_UNEVEN = 0.05
# True neighbours must have differed this often, and a split column be lit in this many pixels.
_FEWEST_UNEVEN, _FEWEST_LIT = 20, 16
# Where more columns than this share are alike in pairs, the picture has been enlarged.
_MOST_SPLIT = 0.25


def _runs_all_along(total: FloatArray, good: BoolArray, band: list[int], sides: list[int], sign: int) -> bool:
    shared = good[:, band + sides].all(axis=1)
    if shared.sum() < _STRETCHES:
        return False
    starts = np.linspace(0, shared.sum(), _STRETCHES, endpoint=False).astype(int)
    inside, beside = (
        np.add.reduceat(total[shared][:, lines].mean(axis=1), starts) for lines in (band, sides)
    )
    excess = sign * (inside - beside) / (inside + beside + 1)
    return bool(excess.mean() > _ALL_ALONG * excess.std(ddof=1) / np.sqrt(_STRETCHES))


def _sharp_bands(light: FloatArray, width: int) -> tuple[FloatArray, BoolArray]:
    """Return, for the band that begins at each column, its score and whether it is shaped like a border.

    The score is the log ratio of its light to that beside it, in standard deviations of the shot noise.
    """
    # A band at the panel's edge has its one side twice.
    padded = np.pad(light + 1, 2, constant_values=np.nan)
    windows = sliding_window_view(padded, width + 4)
    before, band, after = windows[:, 1::-1], windows[:, 2:-2], windows[:, -2:]
    at_edge = np.isnan(before[:, 0]) | np.isnan(after[:, 0])
    before, after = np.where(np.isnan(before), after, before), np.where(np.isnan(after), before, after)
    near = np.column_stack([before[:, 0], after[:, 0]])
    ratios = (band[:, :, None] / near[:, None]).reshape(len(band), -1)
    is_bright = (ratios.min(axis=1) > _BRIGHT_RATIOS[0]) & (ratios.max(axis=1) < _BRIGHT_RATIOS[1])
    # Pixels at the edge lose charge, and are dim with no fault.
    is_dim = (ratios.min(axis=1) > _DIM_RATIOS[0]) & (ratios.max(axis=1) < _DIM_RATIOS[1]) & ~at_edge
    step = np.log(ratios).mean(axis=1)
    flank = (np.log(before[:, 0] / before[:, 1]) + np.log(after[:, 0] / after[:, 1])) / 2
    is_sharp = flank * np.sign(step) < _FLATTEST_FLANK * np.abs(step)
    inside, beside = band.mean(axis=1), near.mean(axis=1)
    scores = np.log(inside / beside) / np.sqrt(1 / (width * inside) + np.where(at_edge, 1, 0.5) / beside)
    return scores, is_sharp & (is_bright | (is_dim & (width <= _WIDEST_DIM)))


def resized_columns(total: FloatArray, good: BoolArray) -> BoolArray:
    """Find narrow bands that are brighter or dimmer all along than their sides, in a panel's photons."""
    found = np.zeros(good.shape[1], bool)
    pixels = good.sum(axis=0)
    # The columns on the two sides of a gap count as neighbours.
    live = np.flatnonzero(pixels > pixels.max() / 2)
    if len(live) < 3 * _WIDEST_BRIGHT:
        return found
    light = total.sum(axis=0, where=good)[live] * np.median(pixels[live]) / pixels[live]
    for width in range(1, _WIDEST_BRIGHT + 1):
        scores, has_shape = _sharp_bands(light, width)
        scatter = percentile_filter(np.abs(scores), 75, min(_NEARBY_COLUMNS, len(scores))) / _THREE_QUARTERS
        for first in np.flatnonzero(has_shape & (np.abs(scores) > _SIGNIFICANT * scatter.clip(1))):
            band = live[first : first + width].tolist()
            sides = [live[side] for side in (first - 1, first + width) if 0 <= side < len(live)]
            found[band] |= _runs_all_along(total, good, band, sides, int(np.sign(scores[first])))
    return found


def split_columns(uneven: FloatArray, total: FloatArray, good: BoolArray) -> BoolArray:
    """Find pairs of lit columns that always hold the same, to within a photon.

    `uneven` counts the frames in which each pixel differs by more than that from the next in its row.
    """
    pairs = good[:, :-1] & good[:, 1:]
    if pairs.shape[1] < 2 * _WIDEST_BRIGHT:
        return np.zeros(good.shape[1], bool)
    differences = uneven.sum(axis=0, where=pairs)
    nearby = sliding_window_view(np.pad(differences / pairs.sum(axis=0).clip(1), 3), 7)
    expected = np.minimum(nearby[:, :3].max(axis=1), nearby[:, -3:].max(axis=1)) * pairs.sum(axis=0)
    light = total.sum(axis=0, where=good) / good.sum(axis=0).clip(1)
    brightest_nearby = sliding_window_view(np.pad(light, 3), 7).max(axis=1)
    is_lit = (light > brightest_nearby / 3) & (((total > 0) & good).sum(axis=0) >= _FEWEST_LIT)
    alike = (expected >= _FEWEST_UNEVEN) & (differences < _SPLIT_UNEVEN * expected) & is_lit[:-1] & is_lit[1:]
    if alike.mean() > _MOST_SPLIT:
        return np.zeros(good.shape[1], bool)
    return np.append(alike, False) | np.append(False, alike)
