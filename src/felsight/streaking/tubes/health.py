"""Find failed tubes in a block of shots, without being told of them.

A healthy tube's yield follows the ring's dipole pattern, and its line lies where the others put it. Each shot
gives bounded evidence against a tube, and the stretch of shots over which the evidence adds up to enough is
where the tube has failed.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray, IntArray
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.tubes.baselines import mean_of_neighbours
from felsight.streaking.tubes.evidence import FailureEvidence, weigh
from felsight.streaking.tubes.expectation import JudgedBlock
from felsight.streaking.tubes.readings import Readings, fit_streak, read_tubes
from felsight.streaking.tubes.signal import has_signal

BLOCK = 64
CAUSES = (
    "healthy", "named", "no data", "dead", "stuck", "noise only", "gain too low", "gain too high", "clipped",
    "not calibrated",
)  # fmt: skip
HEALTHY, NAMED, NO_DATA, DEAD, STUCK, NOISE, LOW, HIGH, CLIPPED, UNCALIBRATED = range(len(CAUSES))
# What a search has come to. Only in the first state is a tube without a cause known to be healthy.
STATES = ("judged", "not checked", "no signal", "cannot be told")
JUDGED, NOT_CHECKED, NO_SIGNAL, UNCLEAR = range(len(STATES))

# Log-likelihood ratios: what it takes to call a tube failed, and healthy before or after a failure.
_FAILED_AT, _HEALTHY_AT = 10.0, 5.0
# A line further than this from the window's centre, in its phase, may lie partly outside.
_WINDOW_EDGE = 0.85 * np.pi
# Up to this share of shots without electrons seem to hold some.
_FALSE_SIGNAL_SHARE = 0.05
# Electronic noise fills more than this share of a tube's bins, and a dead tube is empty in this share of
# shots.
_NEARLY_ALL = 0.9
# Any three tubes lie on a dipole pattern, so they vouch for nothing.
_FEWEST_REFERENCES = 4
# With more tubes off the pattern than this for each one on it, either group may be the healthy one.
_MOST_OFF_PATTERN = 0.6
# A weak tube still sees the streak if its line is this significant, and has this share of its yield's
# strength.
_LINE_SIGMAS, _LINE_SHARE = 3.0, 0.4


class TubeVerdict(NamedTuple):
    # (shot, detector)
    causes: IntArray
    state: int


def blocks(index: IntArray) -> list[slice]:
    """Return the rows of each block, for shots at these places in the run."""
    edges = [0, *(np.flatnonzero(np.diff(index // BLOCK)) + 1), len(index)]
    return [slice(start, stop) for start, stop in pairwise(edges) if stop > start]


def _stretches(evidence: FloatArray, suspects: BoolArray) -> BoolArray:
    """Return for each tube the stretch of shots with the most evidence, if that is enough."""
    so_far = np.concatenate([np.zeros_like(evidence[:1]), evidence.cumsum(axis=0)])
    ending_here = so_far - np.minimum.accumulate(so_far)
    is_proven = ending_here.max(axis=0) > _FAILED_AT
    failed = np.tile(suspects & ~is_proven & (so_far[-1] > 0), (len(evidence), 1))
    for tube in np.flatnonzero(is_proven):
        last = ending_here[:, tube].argmax()
        first = np.flatnonzero(ending_here[:last, tube] == 0)[-1]
        # Failures last, so a stretch reaches both ends unless the shots there speak against it.
        first = 0 if so_far[first, tube] > -_HEALTHY_AT else first
        last = len(evidence) if so_far[-1, tube] - so_far[last, tube] > -_HEALTHY_AT else last
        failed[first:last, tube] = True
    return failed


def _empty_amid_noise(images: FloatArray, filled: FloatArray) -> BoolArray:
    """Find empty tubes, which are off where noise about zero or on the paper's scale fills all others."""
    empty = filled == 0
    found = (empty | (filled > _NEARLY_ALL * images.shape[1])).all(axis=1) & empty.any(axis=1)
    if found.any():
        found &= (images.min(axis=(1, 2)) < 0) | (images.max(axis=(1, 2)) == 1)
    return found[:, None] & empty


def _silent_amid_plenty(evidence: FailureEvidence, out: BoolArray) -> BoolArray:
    """Find empty tubes whose two neighbours see plenty, the one sign that a single shot makes certain."""
    if not evidence.silent.any():
        return evidence.silent
    return evidence.silent & (mean_of_neighbours(evidence.plenty[:, None].astype(float), out)[:, 0] == 1)


def _why_weak(readings: Readings, evidence: FailureEvidence, weak: BoolArray) -> IntArray:
    """Return for each tube the cause that fits the shots in which it lacks signal."""

    def total(values: FloatArray) -> FloatArray:
        return (values * weak).sum(axis=0)

    line, yields = total(evidence.lines), total(readings.yields)
    is_significant = line > _LINE_SIGMAS * np.sqrt(total(readings.noise) / 2)
    expected_line, expected_yields = total(evidence.expected_lines), total(evidence.expected_yields)
    is_in_proportion = line * expected_yields > _LINE_SHARE * yields * expected_line
    is_empty = total(readings.filled == 0) > _NEARLY_ALL * weak.sum(axis=0)
    return np.select([is_empty, is_significant & is_in_proportion], [DEAD, LOW], NOISE)


def _faults(block: JudgedBlock, evidence: FailureEvidence, suspects: BoolArray) -> IntArray:
    faults = np.where(_stretches(evidence.high, suspects), HIGH, HEALTHY)
    weak = _stretches(evidence.low, suspects) | _stretches(evidence.formless, suspects)
    if weak.any():
        faults = np.where(weak & (faults == HEALTHY), _why_weak(block.readings, evidence, weak), faults)
    return faults


def _state(evidence: FailureEvidence, causes: IntArray) -> int:
    references = evidence.references & (causes == HEALTHY).any(axis=0)
    off_pattern = ((causes == LOW) | (causes == HIGH)).sum(axis=1).max()
    if references.sum() < _FEWEST_REFERENCES or off_pattern > _MOST_OFF_PATTERN * references.sum():
        return UNCLEAR
    return JUDGED if (evidence.power[references] > _FAILED_AT).mean() >= 0.5 else UNCLEAR


def judge(images: FloatArray, known: IntArray, instrument: Instrument, suspects: BoolArray) -> TubeVerdict:
    """Judge a block's tubes. `known` holds the given causes, and `suspects` failed earlier in the run."""
    readings, angles = read_tubes(images), instrument.angles_rad
    causes = np.where((known == HEALTHY) & readings.stuck, STUCK, known)
    causes[_empty_amid_noise(images, readings.filled) & (causes == HEALTHY)] = DEAD
    lit = has_signal(images, causes != HEALTHY)
    if not lit.any():
        return TubeVerdict(causes, NO_SIGNAL)
    in_question = (causes == HEALTHY) & lit[:, None]
    streak = fit_streak(readings.line, in_question, angles)
    informative = in_question & (np.abs(streak.predicted) < _WINDOW_EDGE)
    # Before its first electron and after its last, a tube may have been dead.
    has_electrons = readings.filled > 0
    alive = np.logical_or.accumulate(has_electrons) & np.logical_or.accumulate(has_electrons[::-1])[::-1]
    nominal = instrument.emission
    block = JudgedBlock(readings, streak, informative, informative & alive, angles, nominal / nominal.max())
    evidence = weigh(block)
    faults = _faults(block, evidence, suspects)
    if (block.trusted & evidence.references & (faults != HEALTHY)).any():
        # A tube that failed within the block has had a say in what is expected of the others.
        evidence = weigh(replace(block, trusted=block.trusted & (faults == HEALTHY)))
        faults = _faults(block, evidence, suspects)
    faults[_silent_amid_plenty(evidence, ~has_electrons | (causes != HEALTHY))] = DEAD
    causes = np.where(causes == HEALTHY, faults, causes)
    return TubeVerdict(causes, _state(evidence, causes) if lit.mean() > _FALSE_SIGNAL_SHARE else NO_SIGNAL)
