"""A restoration model or baseline, with the scaling that it needs round it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.compiling import compiled
from felsight.core.devices import CPU, check_device
from felsight.core.errors import InputError
from felsight.learning.model import Model, load_model
from felsight.learning.runtime import infer
from felsight.streaking.physics.failures import REGIMES, most_failed
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.physics.orientation import turn, turns_to_standard
from felsight.streaking.restoration.features import PLANES, TYPICAL, count_planes, paper_planes
from felsight.streaking.restoration.ring_runtime import RingRuntime
from felsight.streaking.restoration.scope import Scope
from felsight.streaking.tubes.baselines import mean_of_neighbours, wiener

BASELINES = {"mean": mean_of_neighbours, "wiener": wiener}
# A 90% interval reaches this many standard errors either way.
SIGMAS_90 = 1.645
_BATCH = 32


@compiled
def _min_max_of_healthy(images: FloatArray, failed: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Images from 0 to 1 with failed detectors at 0, and the span of each, which is 0 for a blank one."""
    scaled, spans = np.empty_like(images), np.empty(len(images), np.float32)
    lows, highs = np.empty(images.shape[2], np.float32), np.empty(images.shape[2], np.float32)
    for shot, image in enumerate(images):
        lows[:], highs[:] = image[0], image[0]
        for line in image:
            for t in range(len(line)):
                lows[t], highs[t] = min(lows[t], line[t]), max(highs[t], line[t])
        healthy = ~failed[shot]
        low = lows[healthy].min()
        spans[shot] = highs[healthy].max() - low
        span = max(spans[shot], np.float32(1e-37))
        for e in range(len(image)):
            for t in range(image.shape[1]):
                scaled[shot, e, t] = (image[e, t] - low) / span if healthy[t] else np.float32(0)
    return scaled, spans


@lru_cache(maxsize=16)
def _network(model: Model, device: str) -> Callable[[FloatArray], FloatArray]:
    scope, architecture = Scope.checked(model.card.trained_for, model.name), model.card.architecture
    if device != CPU:
        from felsight.learning.accelerated import Accelerated, with_weights
        from felsight.streaking.restoration.networks import build_network

        return Accelerated(with_weights(build_network(architecture, scope), model), device)
    if not architecture.startswith("ring"):
        return partial(infer, model, batch=_BATCH)
    with model.reading():
        runtime = RingRuntime(model.weights(), TYPICAL[scope.noise])
        # This lays out every layer, which checks its shape.
        runtime(np.zeros((1, PLANES, *scope.instrument.shape), np.float32))
    return runtime


@dataclass(frozen=True)
class Restorer:
    name: str
    model: Model | None = None
    device: str = CPU

    @classmethod
    def load(cls, name: str, device: str = CPU) -> "Restorer":
        check_device(device)
        return (
            cls(name)
            if name in BASELINES
            else cls(name, load_model("streaking", name, tuple(BASELINES)), device)
        )

    @cached_property
    def scope(self) -> Scope | None:
        return Scope.checked(self.model.card.trained_for, self.name) if self.model else None

    @property
    def follows_paper(self) -> bool:
        return self.scope is not None and self.scope.noise == "paper"

    @property
    def settings(self) -> dict[str, Any]:
        return {"model": self.name, "model_sha256": self.model and self.model.sha256, "device": self.device}

    def most_failed(self, tubes: int) -> int:
        return min(most_failed(tubes), REGIMES[self.scope.regime].most if self.scope else tubes)

    def check_ring(self, instrument: Instrument) -> None:
        if self.scope is None:
            return
        own = self.scope.instrument
        if own.shape != instrument.shape:
            found = "{} energies × {} detectors, not {} × {}".format(*own.shape, *instrument.shape)
        elif not (own.is_even and instrument.is_even) and not np.allclose(
            own.angles_deg, instrument.angles_deg, atol=1
        ):
            found = "tubes at other angles"
        else:
            return
        raise InputError(
            f"The model {self.name} is for {found}. "
            "Train one for your ring: felsight streaking train --instrument RING.toml -o DIR"
        )

    def __call__(self, images: FloatArray, failed: BoolArray) -> tuple[FloatArray, FloatArray | None]:
        """Restored images, and their standard errors if the model gives them."""
        if self.model is None or self.scope is None:
            return BASELINES[self.name](images, failed), None
        network = _network(self.model, self.device)
        if self.follows_paper:
            scaled, spans = _min_max_of_healthy(images, failed)
            inputs = (
                paper_planes(scaled, failed)
                if self.model.card.architecture.startswith("ring")
                else scaled[:, None]
            )
            output = network(inputs)
            output[spans == 0] = 0
            np.minimum(output, 1, out=output)
        else:
            turns = turns_to_standard(images, failed) * self.scope.instrument.is_even
            planes, scales = count_planes(turn(images, turns), turn(failed, turns))
            # A shot with one value everywhere holds no signal, whatever that value is.
            scales[(planes[:, 0] == planes[:, 0, :1]).all(axis=(1, 2))] = 0
            output = turn(network(planes), -turns)
            output *= scales[:, None, None, None]
        if output.shape[1] == 1:
            return output[:, 0], None
        # In about one pixel in 10,000 the learned width runs away, past anything that the shot holds.
        widest = output[:, 0].max(axis=(1, 2), keepdims=True)
        return output[:, 0], np.minimum(output[:, 1], widest) / np.float32(SIGMAS_90)
