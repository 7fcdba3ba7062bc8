"""These are an instrument file's keys for raw data: each tube's calibration, and the digitiser's."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from felsight.core.arrays import FloatArray
from felsight.core.settings import Settings, SettingsFile

# An interleaved digitiser's baseline repeats after this many samples, or after a divisor of it.
PATTERN_SAMPLES = 32


class Tube(Settings):
    """A Tube holds its law E = e0 + c / (t − t0)², with t in samples, and its relative transmission."""

    c: Annotated[float, Field(gt=0)]
    e0: float
    t0: float
    transmission_ev: tuple[float, ...] = (0.0,)
    transmission: Annotated[tuple[Annotated[float, Field(gt=0)], ...], Field(min_length=1)] = (1.0,)
    # Whether the law is another tube's, because this one showed no line when it was calibrated.
    borrowed: bool = False
    # What the digitiser adds to its baseline, repeating from the trace's first sample.
    baseline_pattern: tuple[float, ...] = (0.0,)
    # One electron gives a Gaussian, convolved with these taps: its tail and its ringing.
    response: Annotated[tuple[float, ...], Field(min_length=1, max_length=1024)] = (1.0,)

    @model_validator(mode="after")
    def _a_rising_table(self) -> Self:
        if len(self.transmission_ev) != len(self.transmission) or (np.diff(self.transmission_ev) <= 0).any():
            raise ValueError("transmission_ev needs a rising energy for each value of transmission")
        return self

    @model_validator(mode="after")
    def _usable_electronics(self) -> Self:
        if not self.baseline_pattern or PATTERN_SAMPLES % len(self.baseline_pattern):
            raise ValueError("baseline_pattern needs 1, 2, 4, 8, 16 or 32 values")
        if sum(self.response) <= 0:
            raise ValueError("response must add up to more than 0; give it upright")
        return self

    def energy_ev(self, samples: FloatArray) -> FloatArray:
        """Return the energy at these flight times, which is NaN at and before t0."""
        return self.e0 + self.c / np.where(samples > self.t0, samples - self.t0, np.nan) ** 2

    def sample(self, energy_ev: FloatArray) -> FloatArray:
        """Return the flight time in samples, which is NaN at and below e0."""
        return self.t0 + np.sqrt(self.c / np.where(energy_ev > self.e0, energy_ev - self.e0, np.nan))

    def transmission_at(self, energy_ev: FloatArray) -> FloatArray:
        return np.interp(energy_ev, self.transmission_ev, self.transmission)

    def samples_per_ev(self, energy_ev: FloatArray) -> FloatArray:
        return (self.sample(energy_ev) - self.t0) / (2 * (energy_ev - self.e0))


class RawData(SettingsFile):
    """These keys turn traces and hit lists into images."""

    binning: Literal["conserving", "paper"] = "conserving"
    baseline_samples: tuple[Annotated[int, Field(ge=0)], Annotated[int, Field(ge=1)]] | None = None
    pulses_per_trace: Annotated[int, Field(ge=1, le=10_000)] = 1
    pulse_spacing_samples: Annotated[int, Field(ge=16)] | None = None
    # Where the first pulse's record begins in a trace. Laws and `baseline_samples` count from there.
    first_pulse_sample: Annotated[int, Field(ge=0)] | None = None
    # One electron's area in a trace, in the digitiser's units times samples.
    electron_charge: Annotated[float, Field(gt=0)] = 1.0
    tubes: tuple[Tube, ...] = ()

    @model_validator(mode="after")
    def _spaced(self) -> Self:
        if self.pulses_per_trace > 1 and not self.pulse_spacing_samples:
            raise ValueError("pulses_per_trace needs pulse_spacing_samples")
        return self
