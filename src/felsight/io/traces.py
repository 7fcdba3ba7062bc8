"""Digitiser traces that hold a whole train of pulses, cut into one shot a pulse."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from felsight.core.batch import Batch, Source
from felsight.core.errors import InputError


def split_traces(batch: Batch, pulses: int, spacing: int) -> Batch:
    if batch.kind != "waveforms":
        raise InputError(f"pulses_per_trace is for digitiser traces, and the input holds {batch.kind}.")
    if batch.data.shape[2] < pulses * spacing:
        raise InputError(
            f"The traces have {batch.data.shape[2]:,} samples, too few for {pulses} pulses of {spacing:,}. "
            "Correct pulses_per_trace or pulse_spacing_samples."
        )
    tubes = batch.data.shape[1]
    shots = batch.data[:, :, : pulses * spacing].reshape(len(batch), tubes, pulses, spacing).swapaxes(1, 2)
    return Batch(
        np.ascontiguousarray(shots).reshape(-1, tubes, spacing),
        (batch.index[:, None] * pulses + np.arange(pulses)).ravel(),
        batch.kind,
        {name: values.repeat(pulses) for name, values in batch.values.items()},
        batch.context,
        Counter({reason: count * pulses for reason, count in batch.skipped.items()}),
    )


@dataclass(frozen=True)
class PulseTrains:
    traces: Source
    pulses: int
    spacing: int

    @property
    def shots(self) -> int:
        return self.traces.shots * self.pulses

    @property
    def shape(self) -> tuple[int, ...]:
        return self.traces.shape[0], self.spacing

    def read(self, start: int, stop: int) -> Batch:
        whole = split_traces(
            self.traces.read(start // self.pulses, -(-stop // self.pulses)), self.pulses, self.spacing
        )
        part = whole[(whole.index >= start) & (whole.index < stop)]
        # Only the part of a skipped trace that lies in this range counts here.
        reasons = list(whole.skipped.elements())[: stop - start - len(part)]
        return replace(part, skipped=Counter(reasons))
