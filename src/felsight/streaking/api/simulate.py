"""streaking.simulate"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from felsight.core.arrays import FloatArray
from felsight.core.calls import Group, command
from felsight.core.devices import CPU
from felsight.core.errors import InputError
from felsight.core.findings import Findings, Quantities, concatenated
from felsight.core.outputs import claimed
from felsight.core.progress import progress
from felsight.io.results.nexus import write_shots
from felsight.run.result import Result, load
from felsight.streaking.api.options import Failed, InstrumentLike, as_instrument, detector_numbers
from felsight.streaking.api.ranges import Range, ends
from felsight.streaking.physics.failures import Scenario
from felsight.streaking.physics.instrument import PAPER
from felsight.streaking.simulation.beam import Beam, PulseKind
from felsight.streaking.simulation.physical import Noise
from felsight.streaking.simulation.shots import simulate_batches

# The chance that a further failed tube is a neighbour or an opposite of the first, as in the paper.
_RELATED_FAILURES = 0.5


class SimulatedRingRun(Result):
    """`noisy` shots with their truth: `clean`, `failed`, `kick`, `duration` and the rest."""

    @property
    def kicks_ev(self) -> FloatArray:
        return self["kick"]

    @property
    def spectrograms(self) -> FloatArray | None:
        return getattr(self, "spectrogram", None)


@dataclass(frozen=True)
class NoiseOptions(Group):
    electrons: float = 1000
    pulse_height_spread: float = 0.2
    background: float = 0.05
    electronic: float = 0.1
    spike_probability: float = 0.001
    gain_spread: float = 0.05

    def model(self, noise: Noise | str | None) -> Noise | None:
        """None for the paper's protocol."""
        if noise == "physical":
            return Noise.checked(asdict(self), "The noise")
        if not (noise in (None, "paper") or isinstance(noise, Noise)):
            raise InputError(f"The noise is physical or paper, not {noise!r}.")
        if self != NoiseOptions():
            whole = "A Noise" if isinstance(noise, Noise) else "The paper's protocol"
            raise InputError(f"{whole} fixes the noise. Leave out --electrons and the like.")
        return noise if isinstance(noise, Noise) else None


@dataclass(frozen=True)
class BeamOptions(Group):
    pulse: PulseKind = "spiky"
    # In fs.
    fwhm: Range | None = None
    delay: Range | None = None
    # In eV.
    bandwidth: float | None = None
    jitter: float = 0.0

    def beam(self) -> Beam:
        if self.delay is not None and self.pulse != "double":
            raise InputError("Only --pulse double has a --delay.")
        if self.pulse == "spiky" and (self.bandwidth is not None or self.jitter):
            raise InputError(
                "Spiky pulses choose their own energies. For --bandwidth or --jitter, give --pulse."
            )
        values = {
            "pulse": self.pulse,
            "fwhm_fs": None if self.fwhm is None else ends(self.fwhm, "--fwhm"),
            "delay_fs": None if self.delay is None else ends(self.delay, "--delay"),
            "bandwidth_ev": self.bandwidth,
            "jitter_ev": self.jitter,
        }
        return Beam.checked(values, "The pulses")


def _failures(named: tuple[int, ...], at_random: Range | None) -> Scenario:
    fewest, most = ends(at_random or 0, "--random-failures")
    if (named and most) or fewest < 0 or fewest % 1 or most % 1:
        raise InputError("Give either --failed, or --random-failures with whole numbers from 0 up.")
    return Scenario(int(fewest), int(most), _RELATED_FAILURES, fixed=named)


def _with_progress(batches: Iterator[Quantities], shots: int) -> Iterator[Quantities]:
    done = 0
    with progress("Shots", shots) as advance:
        for batch in batches:
            yield batch
            done += len(batch["noisy"].data)
            advance(done)


@command("streaking simulate")
def simulate(
    shots: int = 1000,
    noise: Noise | Literal["physical", "paper"] | None = "physical",
    *,
    physical: NoiseOptions,
    pulses: BeamOptions,
    instrument: InstrumentLike | None = None,
    kick: Range | None = None,
    failed: Failed = None,
    random_failures: Range | None = None,
    seed: int = 0,
    device: str = CPU,
    output: str | Path | None = None,
    overwrite: bool = False,
) -> SimulatedRingRun:
    """Noisy shots with their truth.

    A `Noise` stands for all of the noise's options, and None for "paper". Shots are made on the CPU, so a
    seed gives the same ones whatever the `device`.
    """
    if shots < 1 or seed < 0:
        raise InputError("There must be at least one shot, and a seed of 0 or more.")
    ring, model, beam = as_instrument(instrument or PAPER), physical.model(noise), pulses.beam()
    failures = _failures(detector_numbers(failed, ring.shape[1]), random_failures)
    kicks = None if kick is None else ends(kick, "--kick")
    made = simulate_batches(shots, model, ring, kicks, failures, seed, beam)
    batches = _with_progress((batch.quantities(ring) for batch in made), shots)
    settings = {
        "noise": model.model_dump() if model else "paper",
        "pulses": beam.model_dump(mode="json"),
        "instrument": ring.model_dump(mode="json"),
        "seed": seed,
        "device": device,
    }
    line = f"{shots:,} shots simulated with {'physical' if model else 'paper'} noise."
    found = Findings({}, {"shots": shots} | settings, [line], settings)
    if output is None:
        return SimulatedRingRun.of(replace(found, quantities=concatenated(list(batches))), "noisy")
    with claimed(output, "HDF5", overwrite) as claim:
        write_shots(claim.path, batches, settings)
        run = SimulatedRingRun.of(replace(found, quantities=load(claim.path).quantities), "noisy")
        run.write_side_files(claim)
    return run
