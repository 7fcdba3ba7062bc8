"""Scoring a model on data with no truth: hide each healthy tube in turn, and see how well it is rebuilt."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from felsight.core.analysis import Processed, Sums
from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.batch import Batch
from felsight.core.errors import InputError
from felsight.core.findings import Findings, Quantities, Quantity
from felsight.streaking.restoration.analysis import Restoration, RestorePlan
from felsight.streaking.tubes import health
from felsight.streaking.tubes.baselines import mean_of_neighbours
from felsight.streaking.tubes.preprocessing import Shots

# A model fits if it leaves less than this share of a hidden tube's structure unexplained.
_MOST_UNEXPLAINED = 0.5


class _Scores(NamedTuple):
    """For one hidden tube: its shots, and sums over them of the mean squared error of each guess."""

    shots: float
    # What no guess can remove.
    noise: float
    model: float
    neighbours: float
    # Of a spectrum with no structure, at the right level.
    flat: float


@dataclass(frozen=True)
class CheckPlan:
    restore: RestorePlan

    def first_shots_wanted(self, shape: tuple[int, ...]) -> int:
        return health.BLOCK

    def prepare(self, first: Batch) -> "Check":
        return Check(self.restore.prepare(first))


@dataclass(frozen=True)
class Check:
    restoration: Restoration
    block: ClassVar[int] = health.BLOCK

    @property
    def saw_signal(self) -> bool:
        return self.restoration.saw_signal

    @property
    def settings(self) -> dict[str, Any]:
        return self.restoration.settings

    def _scores(self, shots: Shots, tube: int) -> _Scores:
        """With this tube hidden, in every shot that has room for one more failure."""
        intake, restorer = self.restoration.intake, self.restoration.restorer
        has_room = shots.failed.sum(axis=1) < intake.most_failed
        rows = has_room & shots.images.any(axis=(1, 2)) & ~shots.failed[:, tube]
        if not rows.any():
            return _Scores(0, 0, 0, 0, 0)
        hidden = shots.failed[rows]
        hidden[:, tube] = True
        images = np.where(hidden[:, None], np.float32(0), shots.images[rows])
        measured = shots.images[rows, :, tube].astype(float)
        restored = restorer(images, hidden)[0].astype(float)
        if restorer.follows_paper:
            restored = _in_units_of(images, restored, hidden)
        elif gains := restorer.calibration.gains:
            restored *= gains.values

        def squared_error(guess: FloatArray) -> float:
            return ((guess - measured) ** 2).mean(axis=1).sum()

        return _Scores(
            shots=rows.sum(),
            # Second differences hold six times a spectrum's white noise, and little else.
            noise=(np.diff(measured, 2) ** 2).mean(axis=1).sum() / 6,
            model=squared_error(restored[:, :, tube]),
            neighbours=squared_error(mean_of_neighbours(images, hidden)[:, :, tube]),
            flat=squared_error(measured.mean(axis=1, keepdims=True)),
        )

    def process(self, batch: Batch) -> Processed:
        intake = self.restoration.intake
        shots = intake.shots(batch)
        by_tube = np.array([self._scores(shots, tube) for tube in range(intake.instrument.shape[1])], float)
        sums: Sums = {
            ("check", name): values for name, values in zip(_Scores._fields, by_tube.T, strict=True)
        }
        return Processed(shots.batch, sums | intake.account(shots)[0], {})

    def examples(self, first: Batch) -> Quantities:
        return {}

    def finish(self, sums: Sums) -> Findings:
        tested, noise, model, mean, flat = (sums["check", name] for name in _Scores._fields)
        if not tested.any():
            raise InputError(
                "No tube can be hidden: the shots are blank, or as many have failed as the model can rebuild."
            )
        unexplained, baseline = (
            max((errors - noise).sum(), 0) / max((flat - noise).sum(), 1e-300) for errors in (model, mean)
        )
        fits = bool(unexplained < min(_MOST_UNEXPLAINED, baseline))
        name = self.restoration.restorer.name
        lines = [
            f"Rebuilding a hidden tube, {name} has {model.sum() / mean.sum():.2f} times the squared error "
            "of the Mean baseline.",
            f"Noise aside, it misses {unexplained:.0%} of the spectrum's structure; "
            f"the Mean baseline misses {baseline:.0%}.",
            f"The model {name} fits these data."
            if fits
            else f"The model {name} does NOT fit these data, so do not trust its rebuilt tubes. "
            "Check the tubes' order, angles and energy calibration.",
        ]
        axis = (self.restoration.intake.instrument.detector_axis,)
        found = self.restoration.intake.findings(sums)
        errors = {"model_mse": model, "mean_mse": mean, "noise_variance": noise}
        quantities = {
            key: Quantity(
                np.divide(values, tested, where=tested > 0, out=np.full(len(tested), np.nan)),
                key.replace("_", " "),
                axes=axis,
            )
            for key, values in errors.items()
        }
        summary = {
            "fits": fits,
            "unexplained": unexplained,
            "mean_unexplained": baseline,
            "mse_ratio": model.sum() / mean.sum(),
        }
        return replace(
            found, quantities=quantities, summary=found.summary | summary, lines=found.lines + lines
        )


def _in_units_of(images: FloatArray, restored: FloatArray, hidden: BoolArray) -> FloatArray:
    """Images on the paper's scale, mapped back by a straight line fitted to each shot's healthy tubes."""
    seen = np.broadcast_to(~hidden[:, None], images.shape)
    x, y = (values - values.mean(axis=(1, 2), where=seen, keepdims=True) for values in (restored, images))
    slope = (x * y).sum(axis=(1, 2), where=seen, keepdims=True) / (x * x).sum(
        axis=(1, 2), where=seen, keepdims=True
    ).clip(1e-30)
    return images - y + slope * x
