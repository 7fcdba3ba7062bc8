"""Weigh each shot's evidence against each tube, as log-likelihood ratios of a failure against health."""

from typing import NamedTuple

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.streaking.tubes.expectation import Expectation, JudgedBlock

# No shot adds more than this, so a verdict takes several, whatever one of them holds.
_MOST_PER_SHOT = 2.5
# However bright the shot, a healthy yield is no more certain than this many counted electrons would make it.
_MOST_ELECTRONS = 8.0
# An empty tube is dead in that one shot if it was due this many electrons.
_SILENT_ELECTRONS = 15.0
# A tube with this share of what it was due shows that the line has not left the window there.
_PLENTY = 0.5
# Below this share of the pattern's peak, a tube lies at a node and may well be dark.
NODE = 0.07
# How far the fitted pattern may lie above and below a healthy tube, as shares of its peak.
_PATTERN_ABOVE, _PATTERN_BELOW = 0.01, 0.03


class _Ratios(NamedTuple):
    """These are yields over the pattern's: of a failed tube, and of the nearest that is still healthy."""

    failed: float
    healthy: float

    def evidence(self, ratio: FloatArray | float, electrons: FloatArray) -> FloatArray:
        """Return the log-likelihood ratio for Poisson counts."""
        counted = electrons * _MOST_ELECTRONS / (electrons + _MOST_ELECTRONS)
        return _bounded(counted * (ratio * np.log(self.failed / self.healthy) - self.failed + self.healthy))


# They weigh equally at 0.58 and at 1.8 times the expected yield.
_LOW_GAIN, _HIGH_GAIN = _Ratios(0.33, 0.92), _Ratios(2.7, 1.15)
# A tube with less than this share of its expected line speaks for noise. A healthy one's scatters by the
# second.
_FORMLESS_SHARE, _LINE_SCATTER = 0.4, 0.3
# Noise gives a line whose square is this many times the yield's variance in one shot of 150.
_SURE_LINE = 5.0
# A pulse that fills the laser's period leaves no line to look for. One is expected only where the ring's
# lines lie on the streak's sinusoid, with this mean cosine of their distance from it.
_AGREEMENT = 0.8


class FailureEvidence(NamedTuple):
    """This holds the evidence against each tube. All but the last two are (shot, detector)."""

    low: FloatArray
    high: FloatArray
    formless: FloatArray
    # Empty where many electrons were due; and with plenty.
    silent: BoolArray
    plenty: BoolArray
    expected_yields: FloatArray
    # The signal that lies where the other tubes put the line.
    lines: FloatArray
    expected_lines: FloatArray
    # The bright tubes that follow the pattern, and the evidence that a third of its gain would give against
    # each.
    references: BoolArray
    power: FloatArray


def _bounded(evidence: FloatArray) -> FloatArray:
    return np.maximum(np.minimum(evidence, _MOST_PER_SHOT), -_MOST_PER_SHOT)


def _compared(yields: FloatArray, due: Expectation, margin: float) -> tuple[FloatArray, FloatArray]:
    """Return each yield over the one expected, and how many counted electrons would make it as certain."""
    expected = due.level * np.maximum(due.shares + margin, 0)
    ratio = np.divide(yields, expected, out=np.zeros_like(yields), where=expected > 0)
    return ratio, expected**2 / (due.variance(expected) + (1e-3 * expected) ** 2)


def _formless(
    block: JudgedBlock, lines: FloatArray, expected: FloatArray, variance: FloatArray
) -> FloatArray:
    """Return the evidence for Gaussian noise. Each of a line's two parts has half a yield's variance."""
    evidence = (
        expected * (_FORMLESS_SHARE * expected - lines) / (variance / 2 + (_LINE_SCATTER * expected) ** 2)
    )
    has_a_line = np.abs(block.readings.line) ** 2 > _SURE_LINE * block.readings.noise
    sizes = np.abs(block.readings.line) * block.trusted
    agreement = (sizes * lines).sum(axis=1, keepdims=True)
    ring_agrees = agreement > _AGREEMENT * (sizes**2).sum(axis=1, keepdims=True)
    return np.where(has_a_line, -_MOST_PER_SHOT, np.where(ring_agrees, _bounded(evidence), 0))


def weigh(block: JudgedBlock) -> FailureEvidence:
    readings, due = block.readings, block.expected_yields()
    is_bright = due.pattern > NODE
    bright = block.informative & is_bright
    ratio, electrons = _compared(readings.yields, due, -_PATTERN_ABOVE)
    expected_yields = due.level * due.shares
    lines = (readings.line * np.exp(-1j * block.streak.predicted)).real
    expected_lines = block.expected_lines(lines, due)
    formless = _formless(block, lines, expected_lines, due.variance(expected_yields))
    return FailureEvidence(
        low=np.where(bright, _LOW_GAIN.evidence(ratio, electrons), 0),
        high=np.where(
            block.informative, _HIGH_GAIN.evidence(*_compared(readings.yields, due, _PATTERN_BELOW)), 0
        ),
        formless=np.where(bright, formless, 0),
        silent=bright & (readings.filled == 0) & (electrons > _SILENT_ELECTRONS),
        plenty=(ratio > _PLENTY) | ~is_bright,
        expected_yields=expected_yields,
        lines=lines,
        expected_lines=expected_lines,
        references=due.follows & is_bright,
        power=np.where(bright, _LOW_GAIN.evidence(1 / 3, electrons), 0).sum(axis=0),
    )
