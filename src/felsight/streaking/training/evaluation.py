"""Models side by side on the same simulated shots, in every scenario of the paper."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy import stats

from felsight.core.arrays import BoolArray, FloatArray
from felsight.streaking.physics.failures import SCENARIOS, Scenario
from felsight.streaking.physics.forward import PHASE_STEPS
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.restoration.restorer import SIGMAS_90, Restorer
from felsight.streaking.simulation import paper_protocol
from felsight.streaking.simulation.physical import Noise
from felsight.streaking.simulation.shots import simulate_batches

# What the paper's tables call RMSE is the MSE. Its General model is CAE-64.
PUBLISHED_MSE = {
    "General (CAE-64)": dict(
        zip(
            SCENARIOS,
            np.array([2.37, 2.48, 2.64, 2.86, 2.69, 2.72, 2.60, 2.60, 3.17, 3.63, 2.85, 3.06]) / 1e3,
            strict=True,
        )
    ),
    "CAE-512": dict(
        zip(list(SCENARIOS)[1:8], np.array([1.40, 1.63, 1.93, 1.68, 1.72, 1.59, 1.62]) / 1e3, strict=True)
    ),
}


def bright_pixels(clean: FloatArray) -> BoolArray:
    """Those above a tenth of their shot's maximum. The rest, which are most, are easy to cover."""
    return clean > 0.1 * clean.max(axis=(1, 2), keepdims=True)


@dataclass(frozen=True)
class Scores:
    """One value a model."""

    mse: FloatArray
    rebuilt_mse: FloatArray
    # The 99% interval of each model's MSE less the best one's, from paired shots, (model, 2).
    behind_best: FloatArray
    coverage_90: FloatArray
    rebuilt_coverage_90: FloatArray


@dataclass(frozen=True)
class Bench:
    """With `noise`, physical shots scaled to a clean maximum of 1. Without, the paper's protocol."""

    restorers: list[Restorer]
    instrument: Instrument
    noise: Noise | None
    seed: int

    def _errors(self, noisy: FloatArray, clean: FloatArray, failed: BoolArray) -> FloatArray:
        """By model, shot and tube: the mean squared error, and the share inside the 90% interval."""
        found, scale = [], clean.max(axis=(1, 2), keepdims=True).clip(1e-30) if self.noise else 1
        for restorer in self.restorers:
            restored, errors = restorer(noisy, failed)
            miss = restored * (scale if restorer.follows_paper else 1) - clean
            inside = (
                miss * np.nan
                if errors is None
                else np.abs(miss) <= SIGMAS_90 * errors * (scale if restorer.follows_paper else 1)
            )
            found.append([((miss / scale) ** 2).mean(axis=1), inside.mean(axis=1)])
        return np.array(found)

    def scenario(self, scenario: Scenario, shots: int) -> Scores:
        batches = simulate_batches(shots, self.noise, self.instrument, failures=scenario, seed=self.seed)
        parts = [(self._errors(batch.noisy, batch.clean, batch.failed), batch.failed) for batch in batches]
        found = np.concatenate([part[0] for part in parts], axis=2)
        failed = np.concatenate([part[1] for part in parts])
        by_shot = found[:, 0].mean(axis=2, dtype=float)
        behind = by_shot - by_shot[by_shot.mean(axis=1).argmin()]
        half = stats.t.ppf(0.995, shots - 1) * behind.std(axis=1, ddof=1) / np.sqrt(shots)
        rebuilt = found[:, :, failed].mean(axis=2) if failed.any() else np.full(found.shape[:2], np.nan)
        interval = behind.mean(axis=1)[:, None] + np.outer(half, [-1, 1])
        return Scores(
            by_shot.mean(axis=1), rebuilt[:, 0], interval, found[:, 1].mean(axis=(1, 2)), rebuilt[:, 1]
        )

    def scenarios(self, shots: int, report: Callable[[int], None]) -> dict[str, Scores]:
        tubes, scores = self.instrument.shape[1], {}
        for done, (name, scenario) in enumerate(SCENARIOS.items(), 1):
            if max(scenario.fixed, default=0) <= tubes:
                scores[name] = self.scenario(
                    Scenario(2, 2, apart=tubes // 2) if name == "opposite" else scenario, shots
                )
            report(done)
        return scores

    def by_pair(self, shots: int) -> FloatArray:
        """MSE (model, detector, detector) with those two failed; on the diagonal, with that one."""
        tubes = self.instrument.shape[1]
        mse = np.zeros((len(self.restorers), tubes, tubes))
        for a, b in combinations_with_replacement(range(tubes), 2):
            mse[:, a, b] = mse[:, b, a] = self.scenario(Scenario(0, 0, fixed=(a + 1, b + 1)), shots).mse
        return mse

    def by_phase(self, shots: int) -> FloatArray:
        """MSE (model, phase, failed detector) for a single peak at each phase, under the paper's protocol."""
        rng, failed = np.random.default_rng(self.seed), np.eye(16, dtype=bool).repeat(shots, axis=0)
        mse = []
        for phase in range(PHASE_STEPS):
            clean = np.tile(
                paper_protocol.clean_images(rng, shots, np.ones(shots, np.int64), phase)[0], (16, 1, 1)
            )
            errors = self._errors(paper_protocol.add_noise(rng, clean, failed), clean, failed)[:, 0]
            mse.append(errors.reshape(len(errors), 16, -1).mean(axis=2))
        return np.stack(mse, axis=1)
