"""Simulated streaking runs, with their truth."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.devices import CPU, check_device
from felsight.core.errors import InputError
from felsight.core.findings import Quantities, Quantity
from felsight.streaking.physics.failures import Scenario
from felsight.streaking.physics.forward import time_pattern
from felsight.streaking.physics.instrument import PAPER, Instrument
from felsight.streaking.simulation import paper_protocol
from felsight.streaking.simulation.physical import Noise, record, simulate_pulses, tube_gains

_BATCH = 512


@dataclass(frozen=True)
class Simulated:
    noisy: FloatArray
    clean: FloatArray
    failed: BoolArray
    kicks_ev: FloatArray
    # (shot, energy, time), on the time axis of `pulses`. The paper's protocol keeps none.
    spectrograms: FloatArray | None = None

    def quantities(self, instrument: Instrument) -> Quantities:
        axes = instrument.energy_axis, instrument.detector_axis
        truth = (
            {}
            if self.spectrograms is None
            else {"spectrogram": Quantity(self.spectrograms, "True spectrogram", axes=(axes[0], None))}
        )
        return {
            "noisy": Quantity(self.noisy, "Simulated shots", axes=axes),
            "clean": Quantity(self.clean, "The same without noise", axes=axes),
            "failed": Quantity(self.failed, "Detectors made to fail", axes=axes[1:]),
            "kick": Quantity(self.kicks_ev, "True kick", "eV"),
        } | truth


def simulate_batches(
    shots: int,
    noise: Noise | None,
    instrument: Instrument = PAPER,
    kicks_ev: tuple[float, float] | None = None,
    failures: Scenario = Scenario(0, 0),  # noqa: B008 (frozen)
    seed: int = 0,
    device: str = CPU,
) -> Iterator[Simulated]:
    """With no `noise`, the paper's protocol. Failed detectors read zero."""
    bins, tubes = instrument.shape
    window = bins * instrument.energy_step_ev
    low, high = kicks_ev or (0.08 * window, 0.4 * window)
    if noise is None and (instrument != PAPER or kicks_ev):
        raise InputError(
            "The paper's protocol fixes the ring and the kicks. Leave out --instrument and --kick."
        )
    if failures.most >= tubes or any(not 1 <= tube <= tubes for tube in failures.fixed):
        raise InputError(f"Failed detectors are numbered from 1 to {tubes}, and some must be left.")
    if not 0 <= low <= high <= window:
        raise InputError(f"Kicks must lie from 0 to the window's {window:g} eV, the lower one first.")
    check_device(device)
    rng = np.random.default_rng(seed)
    gains = tube_gains(rng, tubes, noise.gain_spread if noise else 0)
    for start in range(0, shots, _BATCH):
        count = min(_BATCH, shots - start)
        failed = failures.draw(rng, count, tubes)
        if device != CPU:
            from felsight.streaking.simulation.device_shots import simulate_shots

            made = simulate_shots(
                device, rng, failed, noise, instrument, time_pattern(instrument), (low, high), gains
            )
            noisy, clean, *truth = (values.cpu().numpy() for values in made)
            yield Simulated(noisy, clean, failed, *truth)
            continue
        if noise is None:
            clean, kicks = paper_protocol.clean_images(rng, count)
            yield Simulated(paper_protocol.add_noise(rng, clean, failed), clean, failed, kicks)
            continue
        pulses = simulate_pulses(rng, count, instrument, time_pattern(instrument), (low, high))
        noisy = np.array([record(rng, image, noise, gains) for image in pulses.images]) * ~failed[:, None]
        yield Simulated(
            noisy, pulses.images * np.float32(noise.electrons), failed, pulses.kicks_ev, pulses.spectrograms
        )


def joined_shots(batches: Iterator[Simulated]) -> Simulated:
    columns = zip(*(vars(batch).values() for batch in batches), strict=True)
    return Simulated(*(None if parts[0] is None else np.concatenate(parts) for parts in columns))  # type: ignore[arg-type]
