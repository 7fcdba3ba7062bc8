"""How a counter distorts contrast.

With t the true pair (β, neighbour covariance) and y the measured one, y = a + B t. Three kinds of simulated
light fix a and B at each k̄ of a grid. Every array here leads with a replica axis: the whole simulation
first, then the simulation less each of its groups, so that its own error can be carried to β.
"""

from dataclasses import dataclass, replace

import numpy as np

from felsight.core.arrays import FloatArray, interpolation_weights
from felsight.xpfs.counting.counter import Counter
from felsight.xpfs.physics.speckle import cell_correlation
from felsight.xpfs.visibility.response_runs import CELLS, GROUPS, Source, tally

KBARS = 0.04 * 1.55 ** np.arange(14)
_SIZES = 2 ** (np.arange(-4, 14) / 4)
_FEWEST_PAIRS = 1200


def _true_pair(source: Source) -> FloatArray:
    if source.kind != "correlated":
        return np.array([(source.kind == "independent") / source.modes, 0])
    along = cell_correlation(source.size, np.arange(2), source.over)
    return along[0] * along / source.modes


@dataclass(frozen=True)
class Anchors:
    """The two kinds of speckle to simulate beside Poisson light. The first is the nearer to the run's own."""

    first: Source
    second: Source

    @classmethod
    def near(cls, beta: float, size_cells: float) -> "Anchors":
        def source(size: float | None) -> Source:
            """With about the run's β. No size means one speckle to a cell."""
            one_mode = Source("correlated", 0, 1, size) if size else Source("independent", 0)
            return replace(
                one_mode, modes=int(np.clip(np.rint(_true_pair(one_mode)[0] / max(beta, 1e-3)), 1, 4))
            )

        if size_cells < 0.42:
            return cls(source(None), source(2.0))
        # A counter moves photons by less than a cell, so it blurs smooth speckle far less than speckle that
        # steps at the cell's edge. Real speckle is therefore compared with other real speckle alone.
        size = float(_SIZES[np.abs(np.log(_SIZES / size_cells)).argmin()])
        return cls(source(size), source(min(size / 1.6, 2.5) if size > 1.5 else 1.5 * size))

    def sources(self, kbar: float) -> list[Source]:
        return [Source("poisson", kbar), replace(self.first, kbar=kbar), replace(self.second, kbar=kbar)]

    def weights(self, beta: float, neighbour: float) -> FloatArray:
        """How much each source's error weighs on a result at this true pair."""
        shares = np.linalg.solve(
            np.transpose([_true_pair(self.first), _true_pair(self.second)]), [beta, neighbour]
        )
        weights = np.abs([1 - shares.sum(), *shares]) + 0.08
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
    spread = interpolation_weights(np.log(grid), np.log([level[0] for level in levels]))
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
