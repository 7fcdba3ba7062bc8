"""Find where the first pulse begins in a trace.

European XFEL's digitisers start 10,000 samples or more before it.
"""

import numpy as np
from scipy.ndimage import uniform_filter1d

from felsight.core.arrays import FloatArray
from felsight.core.batch import Batch
from felsight.core.errors import InputError
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.tubes.digitiser import Digitiser, robust_sigma
from felsight.streaking.tubes.screening import without_wild_traces

# The ring's mean trace is smoothed over this many samples. It holds signal where it then stands this far
# above the noise, and above this share of its top, which a baseline's slow wander does not reach.
_SMOOTHING_SAMPLES, _SIGNAL_SIGMAS, _SIGNAL_SHARE = 8, 8.0, 0.05
# The prompt peak is looked for this far from where the first signal puts it.
_PROMPT_REACH_SAMPLES = 16
# Peaks are the X-rays' own if most tubes have theirs this close to one delay after their t0.
_PROMPT_AGREEMENT_SAMPLES, _AGREEING_SHARE = 1.0, 0.75
# Without laws, a pulse's record is made to begin this share of the spacing before its first signal.
_MARGIN_SHARE = 0.125


def _mean_traces(traces: Batch) -> FloatArray:
    return without_wild_traces(Digitiser.measure(traces).upright(traces)).mean(axis=0)


def _onset(mean_traces: FloatArray) -> int | None:
    """Return the first sample with signal."""
    summed = uniform_filter1d(mean_traces.sum(axis=0), _SMOOTHING_SAMPLES)
    summed -= np.median(summed)
    lit = summed > max(_SIGNAL_SIGMAS * float(robust_sigma(summed)), _SIGNAL_SHARE * summed.max())
    return int(lit.argmax()) if lit.any() else None


def _delay_of_prompt(mean_traces: FloatArray, t0: FloatArray, onset: int) -> int | None:
    """Return the pulse's delay from the prompt peak, which comes at t0.

    Electrons alone cannot: their energy is not known.
    """
    peaks = []
    for trace, expected in zip(mean_traces, np.rint(onset + t0 - t0.min()).astype(int), strict=True):
        start = max(expected - _PROMPT_REACH_SAMPLES, 0)
        near = trace[start : expected + _PROMPT_REACH_SAMPLES]
        at = int(near.argmax()) if len(near) else 0
        stands_alone = 0 < at < len(near) - 1 and near[at] > 4 * np.abs(np.median(near))
        if not stands_alone:
            peaks.append(np.nan)
            continue
        before, top, after = near[at - 1 : at + 2]
        peaks.append(start + at + (after - before) / (2 * (2 * top - before - after)))
    delays = np.array(peaks) - t0
    if np.isnan(delays).all():
        return None
    delay = np.nanmedian(delays)
    agreeing = np.abs(delays - delay) <= _PROMPT_AGREEMENT_SAMPLES
    return round(delay) if agreeing.mean() >= _AGREEING_SHARE else None


def find_first_pulse(traces: Batch, instrument: Instrument) -> int | None:
    """Return the sample from which the tubes' laws count. None while the traces hold no signal."""
    if traces.kind != "waveforms":
        return 0
    if not len(traces):
        return None
    mean_traces = _mean_traces(traces)
    onset = _onset(mean_traces)
    if onset is None:
        return None
    window = np.array([tube.sample(instrument.energies_ev[[-1, 0]]) for tube in instrument.tubes])
    if not onset > window.max():
        return 0
    spacing = instrument.pulse_spacing_samples
    # Traces that hold just their pulses leave no room for a delay. The first pulses were dark.
    if spacing and traces.data.shape[2] == instrument.pulses_per_trace * spacing and onset >= spacing:
        return 0
    delay = _delay_of_prompt(mean_traces, np.array([tube.t0 for tube in instrument.tubes]), onset)
    if delay is None:
        raise InputError(
            f"The traces' signal begins at sample {onset:,}, but the first pulse's energy window ends at "
            f"{window.max():,.0f}, and no prompt peak shows when the pulse came. "
            "If the digitiser starts early, set first_pulse_sample to the offset that the tubes' laws count "
            "from (EXtra's first_pulse_offset, 10000 by default). "
            "Otherwise correct the energy window."
        )
    return delay


def choose_first_pulse(traces: Batch, pulses: int, spacing: int) -> int:
    """Return a sample shortly before the first signal, which serves while the laws are not yet fitted."""
    onset = _onset(_mean_traces(traces)) or 0
    latest = traces.data.shape[2] - pulses * spacing
    return max(0, min(onset - int(_MARGIN_SHARE * spacing), latest))
