"""Turn what a call gives for its ring into an instrument, failed tubes and a source of shots."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from felsight.core.batch import Batch, Source
from felsight.core.errors import InputError
from felsight.core.first_shots import spread_shots
from felsight.io.run import Run
from felsight.io.traces import Cut, PulseTrains
from felsight.options.streaking import Failed, InstrumentLike
from felsight.streaking.physics.instrument import PAPER, Instrument
from felsight.streaking.tubes.first_pulse import find_first_pulse

_LOOKED_AT_TRACES, _LOOKED_AT_VALUES = 64, 1 << 24


def as_instrument(instrument: InstrumentLike | None) -> Instrument:
    if not instrument:
        return PAPER
    return instrument if isinstance(instrument, Instrument) else Instrument.read(instrument)


def detector_numbers(failed: Failed, tubes: int) -> tuple[int, ...]:
    if failed is None:
        return ()
    given = np.array(list(failed) if isinstance(failed, Iterable) else [failed])
    if given.dtype == bool and given.shape == (tubes,):
        return tuple((np.flatnonzero(given) + 1).tolist())
    if given.ndim != 1 or given.dtype.kind not in "iuf" or (given % 1).any():
        raise InputError(
            f"`failed` takes detector numbers from 1, or one flag for each of the {tubes} detectors."
        )
    return tuple(given.astype(int).tolist())


def shots_of(run: Run, instrument: Instrument) -> Source:
    """Return one shot per pulse, where a trace holds a whole train or begins long before its pulse."""
    first = instrument.first_pulse_sample
    if first is None and instrument.tubes:
        first = find_first_pulse(some_traces(run), instrument)
    cut = _cut(instrument, first)
    return PulseTrains(run, cut) if cut else run


def some_traces(source: Source) -> Batch:
    """Return enough traces to show the digitiser's timing and baseline, from all through the run."""
    return spread_shots(
        source, int(np.clip(_LOOKED_AT_VALUES // math.prod(source.shape), 4, _LOOKED_AT_TRACES))
    )


def trace_cutter(instrument: Instrument) -> Callable[[Batch], Batch]:
    """Return what cuts a stream's messages as `shots_of` does. The first with signal shows where to cut."""
    first = instrument.first_pulse_sample

    def cut_message(batch: Batch) -> Batch:
        nonlocal first
        if first is None and instrument.tubes:
            first = find_first_pulse(batch, instrument)
            # With no spacing, the length of a shot is not known until then.
            if first is None and not instrument.pulse_spacing_samples:
                return batch.without(np.ones(len(batch), bool), "before the first pulse was seen")
        cut = _cut(instrument, first)
        return cut(batch) if cut else batch

    return cut_message


def _cut(instrument: Instrument, first: int | None) -> Cut | None:
    if not (first or instrument.pulse_spacing_samples):
        return None
    return Cut(instrument.pulses_per_trace, instrument.pulse_spacing_samples, first or 0)
