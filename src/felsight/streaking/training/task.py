"""The restoration tasks that the training loop learns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from felsight.core.arrays import BoolArray, FloatArray
from felsight.learning.draws import Draws
from felsight.learning.model import Job, Model
from felsight.learning.recipe import Recipe
from felsight.streaking.physics.failures import REGIMES, SCENARIOS, most_failed
from felsight.streaking.physics.orientation import turn, turns_to_standard
from felsight.streaking.restoration import device_features
from felsight.streaking.restoration.features import count_planes, paper_planes
from felsight.streaking.restoration.networks import build_network
from felsight.streaking.restoration.ring_network import DESIGNS
from felsight.streaking.restoration.scope import Scope
from felsight.streaking.simulation import device_shots, paper_protocol
from felsight.streaking.simulation.variety import varied_shots
from felsight.streaking.training.transfer import onto_ring

Predict = Callable[[FloatArray], FloatArray]
_VALIDATION_SHOTS = 2048
_STORED_SEED = 2025
# The protocol has no shots without beam, and a network that never saw one invents a signal.
_BLANK_SHARE = 0.005
PAPER_IMAGES = 4_800_000
RECIPES = {
    "ours": Recipe(steps=1500, batch=128, learning_rate=6e-3, weight_decay=0.02),
    "paper": Recipe(
        steps=50 * PAPER_IMAGES // 1024,
        batch=1024,
        learning_rate=1e-4,
        optimiser="adamw",
        schedule="plateau",
        epochs=50,
    ),
}


@dataclass(frozen=True)
class _Restoration:
    scope: Scope
    architecture: str
    job: ClassVar[Job] = "streaking"

    @property
    def trained_for(self) -> dict[str, Any]:
        return self.scope.model_dump(mode="json")

    def network(self) -> nn.Module:
        return build_network(self.architecture, self.scope)

    def adapted(self, start: Model) -> dict[str, FloatArray]:
        if start.card.architecture not in DESIGNS:
            return start.weights()
        earlier = Scope.checked(start.card.trained_for, start.name)
        return onto_ring(start.weights(), earlier.instrument, self.scope.instrument)

    def failures(self, rng: np.random.Generator, shots: int) -> BoolArray:
        regime, tubes = REGIMES[self.scope.regime], self.scope.instrument.shape[1]
        most = min(regime.most, most_failed(tubes))
        regime = replace(regime, fewest=min(regime.fewest, most), most=most)
        return replace(regime, related=self.scope.neighbour_probability).draw(rng, shots, tubes)

    def loss(self, output: Tensor, *batch: Tensor) -> Tensor:
        _, clean, weights = batch
        error = output[:, 0] - clean
        loss = (weights * error**2).mean()
        if output.shape[1] == 1:
            return loss
        # The pinball loss is least where the width is the error's 90th percentile.
        excess = torch.log(error.detach().abs() + 1e-7) - torch.log(output[:, 1])
        return loss + 0.01 * torch.maximum(0.9 * excess, -0.1 * excess).mean()

    @staticmethod
    def scores(
        predict: Predict, inputs: FloatArray, clean: FloatArray, weights: FloatArray
    ) -> dict[str, float]:
        output = np.concatenate([predict(part) for part in np.array_split(inputs, 16)])
        error = output[:, 0] - clean
        scores = {"loss": float((weights * error**2).mean())}
        if output.shape[1] == 2:
            scores["coverage_90"] = float((np.abs(error) <= output[:, 1]).mean())
        return scores


class PaperRestoration(_Restoration):
    """The paper's protocol. The validation loss is the MSE of its tables' 1-3 column."""

    @cached_property
    def stored(self) -> FloatArray:
        rng, count = np.random.default_rng(_STORED_SEED), self.scope.stored_images
        peaks = 1 + np.arange(count) % paper_protocol.MOST_PEAKS
        stored = np.empty((count, *self.scope.instrument.shape), np.float16)
        for at in range(0, count, 4096):
            part = peaks[at : at + 4096]
            stored[at : at + 4096] = paper_protocol.clean_images(rng, len(part), part)[0]
        return stored

    def _inputs(self, noisy: FloatArray, failed: BoolArray) -> FloatArray:
        return paper_planes(noisy, failed) if self.architecture in DESIGNS else noisy[:, None]

    def batch(self, rng: np.random.Generator, size: int) -> tuple[FloatArray, ...]:
        if self.scope.stored_images:
            clean = self.stored[rng.integers(len(self.stored), size=size)].astype(np.float32)
        else:
            clean, _ = paper_protocol.clean_images(rng, size)
        failed = self.failures(rng, size)
        noisy = paper_protocol.add_noise(rng, clean, failed)
        if self.architecture in DESIGNS:
            blank = rng.random(size) < _BLANK_SHARE
            hiss = paper_protocol.min_max(rng.standard_normal(clean[blank].shape, np.float32))
            noisy[blank], clean[blank] = paper_protocol.min_max(hiss * ~failed[blank, None]), 0
        return self._inputs(noisy, failed), clean, np.ones(1, np.float32)

    def batch_on(self, device: str, rng: np.random.Generator, size: int) -> tuple[Tensor, ...]:
        draws = Draws(rng, device)
        if self.scope.stored_images:
            stored = _stored_on(device, self)
            clean = stored[draws.tensor(rng.integers(len(stored), size=size))].float()
        else:
            clean, _ = device_shots.clean_images(draws, size)
        failed = draws.tensor(self.failures(rng, size))
        noisy, weight = device_shots.add_noise(draws, clean, failed), clean.new_ones(1)
        if self.architecture not in DESIGNS:
            return noisy[:, None], clean, weight
        blank = draws.uniform(size, 1, 1) < _BLANK_SHARE
        hiss = device_shots.min_max(device_shots.min_max(draws.normal(*clean.shape)) * ~failed[:, None])
        return device_features.paper_planes(torch.where(blank, hiss, noisy), failed), clean * ~blank, weight

    def validate(self, rng: np.random.Generator, predict: Predict) -> dict[str, float]:
        clean, _ = paper_protocol.clean_images(rng, _VALIDATION_SHOTS)
        general = self.scope.regime in ("0-5", "general")
        failed = SCENARIOS["1-3"].draw(rng, len(clean), 16) if general else self.failures(rng, len(clean))
        inputs = self._inputs(paper_protocol.add_noise(rng, clean, failed), failed)
        return self.scores(predict, inputs, clean, np.ones(1))


@lru_cache(maxsize=1)
def _stored_on(device: str, task: PaperRestoration) -> Tensor:
    return torch.as_tensor(task.stored, device=device)


def _weighted(planes: Any, scales: Any, clean: Any, variances: Any, failed: Any) -> tuple[Any, ...]:
    """A batch of arrays or of tensors, with the clean images in the planes' units and each error's weight."""
    scales = (scales + (scales == 0))[:, None, None]
    clean = clean / scales
    # Errors count relative to what the shot's noise allows, or bright shots would not count at all.
    power = (clean**2).mean(axis=(1, 2), keepdims=True).clip(min=0.1)
    noise = (variances[:, None, None] / scales**2 / power).clip(max=1)
    weights = failed[:, None] * (0.5 * (noise + 0.05) ** -0.85) + ~failed[:, None] * (noise + 0.0005) ** -0.85
    return planes, clean, weights / power


class PhysicalRestoration(_Restoration):
    """Counted electrons on one ring, under any laser and gas."""

    def batch(self, rng: np.random.Generator, size: int) -> tuple[FloatArray, ...]:
        noisy, clean, variances = varied_shots(rng, size, self.scope.instrument)
        failed = self.failures(rng, size)
        if self.scope.instrument.is_even:
            turns = turns_to_standard(noisy, failed)
            noisy, clean, failed = (turn(values, turns) for values in (noisy, clean, failed))
        return _weighted(*count_planes(noisy, failed), clean, variances, failed)

    def batch_on(self, device: str, rng: np.random.Generator, size: int) -> tuple[Tensor, ...]:
        draws = Draws(rng, device)
        noisy, clean, variances = device_shots.varied_shots(draws, size, self.scope.instrument)
        failed = draws.tensor(self.failures(rng, size))
        if self.scope.instrument.is_even:
            turns = device_features.turns_to_standard(noisy, failed)
            noisy, clean, failed = (device_features.turn(values, turns) for values in (noisy, clean, failed))
        return _weighted(*device_features.count_planes(noisy, failed), clean, variances, failed)

    def validate(self, rng: np.random.Generator, predict: Predict) -> dict[str, float]:
        return self.scores(predict, *self.batch(rng, _VALIDATION_SHOTS))


def restoration_task(scope: Scope, architecture: str) -> PaperRestoration | PhysicalRestoration:
    return (PaperRestoration if scope.noise == "paper" else PhysicalRestoration)(scope, architecture)
