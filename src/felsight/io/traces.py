"""Cut digitiser traces that hold a whole train of pulses into one shot per pulse."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from felsight.core.batch import Batch, Source
from felsight.core.errors import InputError


@dataclass(frozen=True)
class Cut:
    """A Cut takes `pulses` records of `spacing` samples from sample `first`, or else all the rest."""

    pulses: int
    spacing: int | None
    first: int = 0

    def record_samples(self, trace_samples: int) -> int:
        return self.spacing or max(trace_samples - self.first, 1)

    def __call__(self, batch: Batch) -> Batch:
        """Return a shot per pulse, each with the value `first_sample`: where it lay in its trace."""
        if batch.kind != "waveforms":
            key = "pulses_per_trace" if self.spacing else "first_pulse_sample"
            raise InputError(f"{key} is for digitiser traces, and the input holds {batch.kind}.")
        traces, tubes, samples = batch.data.shape
        length, pulses = self.record_samples(samples), np.arange(self.pulses)
        if samples < self.first + self.pulses * length:
            raise InputError(
                f"The traces have {samples:,} samples, too few for {self.pulses} pulses of {length:,} "
                f"from sample {self.first:,}. "
                "Correct pulses_per_trace, pulse_spacing_samples or first_pulse_sample."
            )
        train = batch.data[:, :, self.first : self.first + self.pulses * length]
        shots = train.reshape(traces, tubes, self.pulses, length).swapaxes(1, 2)
        values = {name: values.repeat(self.pulses) for name, values in batch.values.items()}
        return replace(
            batch,
            data=np.ascontiguousarray(shots).reshape(-1, tubes, length),
            index=(batch.index[:, None] * self.pulses + pulses).ravel(),
            values=values | {"first_sample": np.tile(self.first + length * pulses, traces)},
            skipped=Counter({reason: count * self.pulses for reason, count in batch.skipped.items()}),
        )


@dataclass(frozen=True)
class PulseTrains:
    traces: Source
    cut: Cut

    @property
    def shots(self) -> int:
        return self.traces.shots * self.cut.pulses

    @property
    def shape(self) -> tuple[int, ...]:
        tubes, samples = self.traces.shape
        return tubes, self.cut.record_samples(samples)

    def read(self, start: int, stop: int) -> Batch:
        pulses = self.cut.pulses
        whole = self.cut(self.traces.read(start // pulses, -(-stop // pulses)))
        part = whole[(whole.index >= start) & (whole.index < stop)]
        # Only the part of a skipped trace that lies in this range counts here.
        reasons = list(whole.skipped.elements())[: stop - start - len(part)]
        return replace(part, skipped=Counter(reasons))
