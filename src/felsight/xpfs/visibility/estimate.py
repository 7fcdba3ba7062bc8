"""β and its error from summed photon pairs.

With shares p and frame totals T, R = Σ k(k − 1) / (Σ T(T − 1) Σ p²) estimates (1 + β) / (1 + β S Σ p²), where
S is the number of cells in a speckle. Conditioning on T removes the bias that a per-frame mean adds at low
counts.
"""

from dataclasses import dataclass

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.errors import InputError
from felsight.xpfs.counting.counter import Counter
from felsight.xpfs.physics.speckle import cells_in_speckle, size_from_correlation
from felsight.xpfs.visibility.profile import Profile
from felsight.xpfs.visibility.response import KBARS, Anchors, response_maps, simulation_error
from felsight.xpfs.visibility.response_runs import CELLS

# What is summed over frames: their number, T, then the vector (Σk(k − 1), Σkk', T(T − 1)) and its outer
# product, then T(T − 1) times the split ratio and its square.
FRAMES, PHOTONS, VECTOR, OUTER, SPLIT = 0, 1, slice(2, 5), slice(5, 14), slice(14, 16)
WIDTH = 16
_PILOT_FRAMES, _MOST_FRAMES = 12, (96, 4096)
# The correction's own error is brought under this share of the statistical one, or under the floor.
_ERROR_SHARE, _ERROR_FLOOR = 0.45, 0.0008
_IDENTITY = np.array([[[[1.0, 1, 0], [1, 0, 1]]]])


@dataclass(frozen=True)
class Pairs:
    """Rows that each give one β: a region, or a region within a group of shots."""

    # (row, WIDTH)
    sums: FloatArray
    cells: FloatArray
    profile: Profile

    @property
    def chance(self) -> FloatArray:
        """The pairs expected without speckle, in one cell and in neighbours, (row, 2)."""
        return self.sums[:, VECTOR][:, 2:] * np.transpose([self.profile.same, self.profile.next])

    @property
    def ratios(self) -> FloatArray:
        return np.where(self.chance > 0, self.sums[:, VECTOR][:, :2] / np.maximum(self.chance, 1e-300), 1)

    @property
    def covariance(self) -> FloatArray:
        """Of the ratios, (row, 2, 2).

        Frames are independent even where cells are not, so their scatter gives it.
        """
        vector, frames = self.sums[:, VECTOR], self.sums[:, FRAMES]
        residual = np.concatenate(
            [np.broadcast_to(np.eye(2), (len(vector), 2, 2)), -(vector[:, :2] / vector[:, 2:])[..., None]],
            axis=2,
        )
        chance = np.where(self.chance > 0, self.chance, np.inf)
        scatter = residual @ self.sums[:, OUTER].reshape(-1, 3, 3) @ residual.swapaxes(1, 2)
        scatter *= (frames / np.maximum(frames - 1, 1))[:, None, None] / chance[:, :, None] / chance[:, None]
        # Few frames or pairs show little scatter, so the negative binomial's variance is the floor.
        excess = (self.ratios - 1).clip(0)
        area = cells_in_speckle(excess[:, 1] / (excess[:, 0] + 0.05))
        crowding = excess[:, 0] * self.sums[:, PHOTONS] / frames / self.cells
        floor = [2, 1] * (1 + excess) / chance * (1 + 2 * crowding + area * crowding**2)[:, None]
        weighty = vector[:, 2] ** 2 / self.sums[:, OUTER][:, 8]
        doubtful = (weighty < 30) | (vector[:, 0] < 100)
        return (
            scatter
            + np.eye(2)
            * ((floor - np.diagonal(scatter, axis1=1, axis2=2)).clip(0) * doubtful[:, None])[:, None]
        )


@dataclass(frozen=True)
class Estimate:
    beta: FloatArray
    # Covariance of neighbouring cells' intensities over their mean squared, as β is for one cell.
    neighbour: FloatArray
    statistical: FloatArray
    simulation: FloatArray
    # How β changes with each of the two ratios, (row, 2).
    slopes: FloatArray
    # The correlation coefficient of neighbouring cells, pulled towards 0 where β is lost in noise.
    correlation: FloatArray

    @property
    def error(self) -> FloatArray:
        return np.hypot(self.statistical, self.simulation)

    def typical(self, values: FloatArray) -> float:
        return float(np.average(values, weights=self.error.clip(1e-6) ** -2))

    @property
    def speckle_cells(self) -> float:
        """The speckle size that all rows together show."""
        beta, error = self.typical(self.beta), float((self.error.clip(1e-6) ** -2).sum() ** -0.5)
        return float(size_from_correlation(self.typical(self.neighbour) * beta / (beta**2 + 4 * error**2)))


def invert(pairs: Pairs, maps: FloatArray = _IDENTITY) -> Estimate:
    """Undo the counter's `maps` (replica, row, 2, 3) and the conditioning on frame totals."""
    inverse, same = np.linalg.inv(maps[..., 1:]), pairs.profile.same
    scaled, offset = (inverse @ pairs.ratios[..., None])[..., 0], (inverse @ maps[..., :1])[..., 0]
    noise = np.einsum(
        "ki,kij,kj->k", *(row := np.broadcast_to(inverse[0, :, 0], pairs.ratios.shape), pairs.covariance), row
    )
    # False photons dilute the speckle's part in the frame total too, and a narrow region cuts speckles short.
    kept = (maps[..., 0, 1] + 4 * maps[..., 1, 1]).clip(0, 1)
    inside, correlation = pairs.profile.next / (2 * same), np.zeros(len(same))
    for _ in range(4):
        share = kept * np.minimum(
            same * (1 + (cells_in_speckle(correlation) - 1) * inside), np.maximum(same, 0.3)
        )
        leverage = 1 / np.maximum(1 - scaled[..., 0] * share, 0.05)
        beta = (scaled[..., 0] - offset[..., 0]) * leverage
        neighbour = scaled[..., 1] * (1 + beta * share) - offset[..., 1]
        correlation = neighbour[0] * beta[0] / (beta[0] ** 2 + 4 * noise)
    stretch = (1 + beta[0] * share[0]) * leverage[0]
    simulation = simulation_error(beta) if len(beta) > 1 else np.zeros(len(same))
    return Estimate(
        beta[0], neighbour[0], stretch * np.sqrt(noise), simulation, stretch[:, None] * row, correlation
    )


def corrected(pairs: Pairs, counter: Counter, kbars: FloatArray, weights: FloatArray) -> Estimate:
    """Undo the counter's simulated response. A row's pairs come from its `kbars`, by these `weights`."""
    beyond: BoolArray = (weights * (kbars > KBARS[-1])).sum(axis=1) > 0.05
    if beyond.any():
        raise InputError(
            f"Part of a region has more than {KBARS[-1]:.0f} photons a cell, "
            "where the counter's errors are not known. "
            "Leave out the brightest cells with a mask or --regions, or use a smaller --bin."
        )
    raw = invert(pairs)
    # The simulation may grow to about twice the run's own size.
    most = float(np.clip(2 * (pairs.sums[:, FRAMES] @ pairs.cells) / CELLS, *_MOST_FRAMES))
    anchors, frames = Anchors.near(raw.typical(raw.beta), 0), float(_PILOT_FRAMES)
    found = invert(pairs, response_maps(counter, kbars, weights, anchors, np.full(3, frames / 3)))
    for attempt in range(5):
        excess = np.quantile(
            found.simulation / np.maximum(_ERROR_SHARE * found.statistical, _ERROR_FLOOR), 0.75
        )
        nearer = Anchors.near(found.typical(found.beta), found.speckle_cells) if attempt < 3 else anchors
        settled = (
            nearer.first.kind == anchors.first.kind
            and abs(np.log(nearer.first.size / anchors.first.size)) < 0.1
        )
        if attempt and settled and (excess < 1.2 or frames >= most):
            break
        anchors = anchors if attempt > 1 and settled else nearer
        frames = min(
            frames * float(np.clip(excess**2, 1 + bool(attempt and settled), 12 if settled else 3)), most
        )
        effort = frames * anchors.weights(found.typical(found.beta), found.typical(found.neighbour))
        found = invert(pairs, response_maps(counter, kbars, weights, anchors, effort))
    return found
