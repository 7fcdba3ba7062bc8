"""How a counter distorts contrast.

With t the true pair (β, neighbour covariance) and y the measured one, y = a + B t. Three kinds of simulated
light fix a and B at each k̄ of a grid. Every array here leads with a replica axis: the whole simulation
first, then the simulation less each of its groups, so that its own error can be carried to β.
"""

from dataclasses import dataclass

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.xpfs.counter import Counter
from felsight.xpfs.response_runs import CELLS, GROUPS, Source, tally
from felsight.xpfs.speckle import cell_correlation

KBARS = 0.04 * 1.55 ** np.arange(14)
_SIZES = np.sqrt(2) ** np.arange(7)
_FEWEST_PAIRS = 1200


@dataclass(frozen=True)
class Anchors:
    """The independent and the correlated speckle to simulate, chosen near the run's own."""

    independent_modes: int = 2
    correlated_modes: int = 1
    size: float = 2.0

    @classmethod
    def near(cls, beta: float, size_cells: float) -> "Anchors":
        # Where neighbours barely correlate, a larger speckle gives the fit a longer lever.
        size_cells = size_cells if size_cells > 0.6 else 2.0
        size = float(_SIZES[np.abs(np.log(_SIZES / size_cells)).argmin()])
        one_mode = cell_correlation(size, np.zeros(1, int))[0] ** 2
        independent, correlated = (
            int(np.clip(np.rint(most / max(beta, 1e-3)), 1, 4)) for most in (1, one_mode)
        )
        return cls(independent, correlated, size)

    def sources(self, kbar: float) -> list[Source]:
        return [
            Source("poisson", kbar),
            Source("independent", kbar, self.independent_modes),
            Source("correlated", kbar, self.correlated_modes, self.size),
        ]

    def weights(self, beta: float, neighbour: float) -> FloatArray:
        """How much each source's error weighs on a result at this true pair."""
        same, next_to = cell_correlation(self.size, np.arange(2))
        correlated = neighbour * self.correlated_modes / (same * next_to)
        independent = (beta - correlated * same**2 / self.correlated_modes) * self.independent_modes
        weights = np.abs([1 - independent - correlated, independent, correlated]) + 0.05
        return weights / weights.sum()


def _replicas(counter: Counter, source: Source, frames: float) -> FloatArray:
    groups = tally(counter, source, 1 << int(np.rint(np.log2(max(frames, 1)))))
    return np.concatenate([groups.mean(axis=0, keepdims=True), (groups.sum(axis=0) - groups) / (GROUPS - 1)])


def _at_node(counter: Counter, sources: list[Source], frames: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The measured k̄ (replica), and the map (replica, 2, 3) from (1, β, neighbour) to y + 1."""
    frames = np.maximum(frames, _FEWEST_PAIRS / (CELLS * sources[0].kbar ** 2))
    means = np.stack(
        [_replicas(counter, source, n) for source, n in zip(sources, frames, strict=True)], axis=1
    )
    measured, true = np.moveaxis(means[..., 1:] / means[..., :1] ** 2, 2, 0)
    known = np.concatenate([np.ones_like(true[..., :1]), true - 1], axis=-1)
    efficiency = (means[:, :, 0, 0] / means[:, :, 1, 0]).mean(axis=1)
    return sources[0].kbar * efficiency, np.linalg.solve(known, measured).swapaxes(1, 2)


def _below_grid(
    counter: Counter, level: FloatArray, maps: FloatArray, wanted: FloatArray, frames: float
) -> FloatArray:
    """The maps at measured k̄ below the first node, where simulating directly would give too few pairs.

    There the pairs are a quadratic in k̄: noise alone, one photon counted twice, and true pairs.
    """
    dark, lone = (_replicas(counter, Source(kind, 0.0), frames) for kind in ("poisson", "lone"))
    slope = (lone[:, 0] - dark[:, 0]) / lone[:, 1, :1]
    floor = dark[:, 0, 0, None]
    share = ((wanted - floor) / (level[:, None] - floor)).clip(1e-6, 1)[..., None]
    pairs = maps[:, None] * (level[:, None, None] * share)[..., None] ** 2
    pairs[..., 0] += dark[:, None, 0, 1:] * (1 - share**2) + slope[:, None, 1:] * KBARS[0] * (
        share - share**2
    )
    return pairs / np.maximum(wanted, floor)[..., None, None] ** 2


def response_maps(
    counter: Counter, kbars: FloatArray, weights: FloatArray, anchors: Anchors, frames: FloatArray
) -> FloatArray:
    """For each row of measured `kbars` and their `weights`, the mean map (replica, row, 2, 3).

    `frames` is how many frames a group each of the three sources gets, shared out among the nodes.
    """
    places = np.interp(np.log(kbars), np.log(KBARS), np.arange(len(KBARS)))
    need = np.array(
        [(weights * (1 - np.abs(places - node)).clip(0)).sum(axis=1).max() for node in range(len(KBARS))]
    )
    nodes = np.flatnonzero(need > 0.01)
    levels, maps = zip(
        *(_at_node(counter, anchors.sources(KBARS[n]), frames * need[n] / need.sum()) for n in nodes),
        strict=True,
    )
    grid = np.geomspace(max(kbars.min(), 1e-8), kbars.max() * 1.001, 160)
    spread = np.array(
        [np.interp(np.log(grid), np.log([level[0] for level in levels]), unit) for unit in np.eye(len(nodes))]
    )
    on_grid = np.einsum("ng,nrij->rgij", spread, np.array(maps))
    low = grid < levels[0][0]
    if nodes[0] == 0 and low.any():
        effort = frames.sum() * (weights * (kbars < 0.5 * KBARS[0])).sum(axis=1).max() / 4
        on_grid[:, low] = _below_grid(counter, levels[0], maps[0], grid[low], effort)
    nearest = np.rint(np.interp(np.log(kbars), np.log(grid), np.arange(len(grid)))).astype(int)
    mixture = np.array(
        [np.bincount(at, weight, len(grid)) for at, weight in zip(nearest, weights, strict=True)]
    )
    return np.einsum("kg,rgij->rkij", mixture, on_grid)


def simulation_error(replicas: FloatArray) -> FloatArray:
    """The jackknife standard error of a value computed from each replica."""
    return np.sqrt((GROUPS - 1) * replicas[1:].var(axis=0))
