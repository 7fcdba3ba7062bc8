"""What the functions that analyse a ring's shots share."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from felsight.core.arrays import Array
from felsight.core.batch import Source
from felsight.core.errors import InputError
from felsight.io.run import Run
from felsight.io.traces import PulseTrains
from felsight.streaking.physics.instrument import Instrument

InstrumentLike = Instrument | str | Path
# Detector numbers from 1, or one flag for each detector.
Failed = Iterable[int] | Array | None


def as_instrument(instrument: InstrumentLike) -> Instrument:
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
    """One shot a pulse, where a trace holds a whole train."""
    spacing = instrument.pulse_spacing_samples
    return PulseTrains(run, instrument.pulses_per_trace, spacing) if spacing else run
