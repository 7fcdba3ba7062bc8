"""Scoring a model on data with no truth: hide each healthy tube in turn, and see how well it is rebuilt."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from felsight.core.analysis import Processed, Sums
from felsight.core.batch import Batch
from felsight.core.errors import InputError
from felsight.core.findings import Findings, Quantities, Quantity
from felsight.streaking.restoration.analysis import Restoration, RestorePlan
from felsight.streaking.tubes import health
from felsight.streaking.tubes.baselines import mean_of_neighbours

# A model fits if it leaves less than this share of a hidden tube's structure unexplained.
_MOST_UNEXPLAINED = 0.5


@dataclass(frozen=True)
class CheckPlan:
    restore: RestorePlan

    def lead_shots(self, shape: tuple[int, ...]) -> int:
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

    def process(self, batch: Batch) -> Processed:
        ring, restorer = self.restoration.ring, self.restoration.restorer
        shots = ring.shots(batch)
        sums = np.zeros((5, len(ring.named)))
        room = (shots.failed.sum(axis=1) < ring.most_failed) & shots.images.any(axis=(1, 2))
        for tube in range(len(ring.named)):
            if not (rows := room & ~shots.failed[:, tube]).any():
                continue
            hidden = shots.failed[rows] | (np.arange(len(ring.named)) == tube)
            images = shots.images[rows] * ~hidden[:, None]
            measured = shots.images[rows, :, tube].astype(float)
            restored = restorer(images, hidden)[0].astype(float)
            if restorer.follows_paper:
                restored = _in_units_of(images, restored, hidden)
            guesses = (
                restored[:, :, tube],
                mean_of_neighbours(images, hidden)[:, :, tube],
                measured.mean(axis=1, keepdims=True),
            )
            # Second differences hold a spectrum's white noise and little else, and no guess can remove that.
            noise = (np.diff(measured, 2) ** 2).mean(axis=1) / 6
            sums[:, tube] = (
                rows.sum(),
                noise.sum(),
                *(((guess - measured) ** 2).mean(axis=1).sum() for guess in guesses),
            )
        return Processed(shots.batch, {"check": sums} | ring.account(shots)[0], {})

    def examples(self, first: Batch) -> Quantities:
        return {}

    def finish(self, sums: Sums) -> Findings:
        tested, noise, model, mean, flat = sums["check"]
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
            "Check the tubes' order, angles and energy calibration, or train a model with --instrument.",
        ]
        axis = (self.restoration.ring.instrument.detector_axis,)
        found = self.restoration.ring.findings(sums)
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


def _in_units_of(images: Any, restored: Any, hidden: Any) -> Any:
    """Images on the paper's scale, mapped back by a straight line fitted to each shot's healthy tubes."""
    seen = np.broadcast_to(~hidden[:, None], images.shape)
    x, y = (values - values.mean(axis=(1, 2), where=seen, keepdims=True) for values in (restored, images))
    slope = (x * y).sum(axis=(1, 2), where=seen, keepdims=True) / (x * x).sum(
        axis=(1, 2), where=seen, keepdims=True
    ).clip(1e-30)
    return images - y + slope * x
