"""Finding failed tubes in a block of shots, without being told of them.

A healthy tube's yield follows the ring's dipole pattern, and its spectrum has structure like that of equally
bright tubes. Each shot gives bounded evidence against a tube, and the stretch of shots over which the
evidence adds up to enough is where the tube has failed.
"""

from functools import lru_cache
from itertools import combinations, pairwise

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray, IntArray
from felsight.core.compiling import compiled
from felsight.streaking.physics.orientation import dipole_basis
from felsight.streaking.tubes.baselines import mean_of_neighbours
from felsight.streaking.tubes.signal import has_signal

BLOCK = 64
CAUSES = ("healthy", "named", "no data", "dead", "stuck", "noise only", "gain too low", "gain too high")
HEALTHY, NAMED, NO_DATA, DEAD, STUCK, NOISE, LOW, HIGH = range(len(CAUSES))
# Log-likelihood ratios: what one shot may add, and what a verdict takes.
_MOST_A_SHOT, _VERDICT = 2.5, 14.0
# Streaks that leave the window change a healthy yield as much as this many counted electrons would.
_MOST_ELECTRONS = 8.0
_SILENT_ELECTRONS = 15.0
# Below this share of the brightest tube's yield, a tube lies at a node and may well be dark.
_NODE = 0.08


def blocks(index: IntArray) -> list[slice]:
    """The rows of each block, for shots at these places in the run."""
    edges = [0, *(np.flatnonzero(np.diff(index // BLOCK)) + 1), len(index)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


@compiled
def _describe(images: FloatArray) -> FloatArray:
    """By shot and tube: yield, its noise variance, the likeness of adjacent bins, filled bins, stuck."""
    shots, bins, tubes = images.shape
    found = np.zeros((5, shots, tubes), np.float32)
    roots, changes = np.empty((bins, tubes), np.float32), np.empty((4, tubes), np.float32)
    for shot, image in enumerate(images):
        total, noise, likeness = found[0, shot], found[1, shot], found[2, shot]
        filled, stuck = found[3, shot], found[4, shot]
        other = images[shot - 1 if shot else min(1, shots - 1)]
        changes[:] = 0
        for e in range(bins):
            for t in range(tubes):
                value = image[e, t]
                # Roots, so that one spike does not drown a spectrum's structure.
                roots[e, t] = np.copysign(np.sqrt(abs(value)), value)
                total[t] += value
                filled[t] += value != 0
                changes[0, t] += abs(value - other[e, t])
                changes[1, t] += abs(value - image[0, t])
                changes[2, t] += roots[e, t] / bins
        for e in range(1, bins - 1):
            for t in range(tubes):
                noise[t] += (
                    image[e, t] - np.float32(0.5) * (image[e - 1, t] + image[e + 1, t])
                ) ** 2 / np.float32(1.5)
                likeness[t] += (roots[e, t] - changes[2, t]) * (roots[e + 1, t] - changes[2, t])
                changes[3, t] += (roots[e, t] - changes[2, t]) ** 2
        moving, shaped = (changes[0] > 0).sum() > tubes // 2, (changes[1] > 0).sum() > tubes // 2
        for t in range(tubes):
            likeness[t] /= max(changes[3, t], 1e-30)
            stuck[t] = filled[t] > 3 and ((moving and changes[0, t] == 0) or (shaped and changes[1, t] == 0))
    return found


@lru_cache(maxsize=64)
def _through_three(angles_rad: tuple[float, ...], usable: tuple[int, ...]) -> tuple[IntArray, FloatArray]:
    """Sets of three tubes that fix a dipole pattern, and the matrices from their yields to every tube's."""
    basis, threes = dipole_basis(np.array(angles_rad)), np.array(list(combinations(usable, 3)))
    threes = threes[:: 1 + len(threes) // 200]
    threes = threes[np.abs(np.linalg.det(basis[threes])) > 0.3]
    return threes, basis @ np.linalg.inv(basis[threes])


def _dipole(yields: FloatArray, usable: BoolArray, angles_rad: FloatArray) -> tuple[FloatArray, BoolArray]:
    """The pattern, peaking at 1, that most tubes' summed yields follow; and the tubes that do."""
    basis, yields = dipole_basis(angles_rad), yields / max(np.abs(yields).max(), 1e-30)
    threes, to_all = _through_three(tuple(angles_rad.tolist()), tuple(np.flatnonzero(usable).tolist()))
    fits = np.vstack([np.einsum("stk,sk->st", to_all, yields[threes]), np.ones_like(yields)])
    for _ in range(2):
        floor = 0.06 * np.abs(fits).max(axis=1, keepdims=True) + 1e-9
        misses = np.abs(np.log((yields.clip(0) + floor) / (fits.clip(0) + floor)))
        misses += 5 * (-fits - floor).clip(0)
        follows = usable & (misses[(misses.clip(max=0.55) ** 2 @ usable).argmin()] < 0.55)
        fits = (basis @ np.linalg.lstsq(basis[follows], yields[follows])[0])[None]
    return fits[0].clip(0) / max(fits.max(), 1e-30), follows


@compiled
def _stretches(evidence: FloatArray, suspects: BoolArray) -> BoolArray:
    """For each tube, the stretch of shots with the most evidence, if that is enough."""
    shots, tubes = evidence.shape
    failed = np.zeros((shots, tubes), np.bool_)
    for tube in range(tubes):
        line = evidence[:, tube]
        best, first, last, running, start = 0.0, 0, 0, 0.0, 0
        for shot in range(shots):
            if running <= 0:
                running, start = 0.0, shot
            running += line[shot]
            if running > best:
                best, first, last = running, start, shot + 1
        if best > _VERDICT:
            # Failures last, so a stretch reaches both ends unless the shots there speak against it.
            first = 0 if line[:first].sum() > -5 else first
            last = shots if line[last:].sum() > -5 else last
            failed[first:last, tube] = True
        elif suspects[tube] and line.sum() > 0:
            failed[:, tube] = True
    return failed


def _ratio_evidence(ratio: FloatArray, electrons: FloatArray, failed: float, healthy: float) -> FloatArray:
    """The Poisson log-likelihood ratio of a failed tube's relative yield against a healthy one's."""
    return (electrons * (ratio * np.log(failed / healthy) - failed + healthy)).clip(
        -_MOST_A_SHOT, _MOST_A_SHOT
    )


def judge(images: FloatArray, known: IntArray, angles_rad: FloatArray, suspects: BoolArray) -> IntArray:
    """The cause of each failure, (shot, detector).

    `known` holds those given; `suspects` failed earlier in the run.
    """
    yields, noise, likeness, filled, stuck = _describe(images).astype(float)
    causes = np.where((known == HEALTHY) & (stuck > 0), STUCK, known)
    # Where noise fills every other tube, about zero or on the paper's scale, an empty one is off.
    noisy = (images.min(axis=(1, 2)) < 0) | (images.max(axis=(1, 2)) == 1)
    analogue = noisy & ((filled == 0) | (filled > 0.9 * images.shape[1])).all(axis=1) & filled.any(axis=1)
    causes[analogue[:, None] & (filled == 0) & (causes == HEALTHY)] = DEAD
    open_ = causes == HEALTHY
    usable = open_.mean(axis=0) > 0.5
    if usable.sum() < 5 or not (yields[open_] > 0).any():
        return causes
    pattern, follows = _dipole((yields * open_).sum(axis=0) / open_.sum(axis=0).clip(1), usable, angles_rad)
    peers = follows & open_
    total = (yields * peers).sum(axis=1, keepdims=True)
    spread = (noise * peers).sum(axis=1, keepdims=True)
    lit = open_ & (total > 5 * np.sqrt(spread)) & (total > 0) & has_signal(images, ~peers)[:, None]
    level = np.maximum(total, 1e-30) / np.maximum((pattern * peers).sum(axis=1, keepdims=True), 1e-9)
    quietest = np.sort(np.where(peers, noise, np.inf), axis=1)[:, 1:2].clip(max=spread)

    def compared(shares: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each yield over the one expected, and how many counted electrons would make it as certain."""
        expected = level * shares
        return yields / expected, expected**2 / (
            expected * spread / np.maximum(total, 1e-30) + quietest + 1e-6 * expected**2
        )

    ratio, electrons = compared((pattern - 0.02).clip(1e-3))
    bright = lit & (pattern > _NODE)
    low = _ratio_evidence(ratio, 1 / (1 / electrons + 1 / _MOST_ELECTRONS), 0.27, 0.85) * bright
    empty = bright & (filled == 0)
    # Silence is the one sign that a single shot makes certain, given that the tubes on both sides see plenty.
    if empty.any():
        plenty = mean_of_neighbours(
            ((ratio > 0.5) | (pattern <= _NODE))[:, None] * 1.0, (filled == 0) | ~open_
        )
        causes[empty & (plenty[:, 0] == 1) & (electrons > _SILENT_ELECTRONS)] = DEAD
        low += empty * np.minimum(0.3 * electrons, _MOST_A_SHOT)
    ratio_above, electrons_above = compared(pattern + 0.04)
    high = _ratio_evidence(ratio_above, 1 / (1 / electrons_above + 1 / _MOST_ELECTRONS), 2.8, 1.25) * lit
    alike = np.argsort(np.abs(pattern - pattern[:, None]) + ~follows + np.eye(len(pattern)), axis=1)[:, :3]
    usual = 0.8 * np.median(likeness[:, alike], axis=2).clip(0)
    # At a node the background is all there is, and it has no structure either.
    streaked = pattern > min(pattern.min() + _NODE, 0.4)
    formless = (usual * (0.4 * usual - likeness) / 0.04).clip(-_MOST_A_SHOT, _MOST_A_SHOT) * (
        bright & (filled > 0) & streaked
    )
    for cause, evidence in ((NOISE, formless), (LOW, low), (HIGH, high)):
        causes[_stretches(evidence, suspects) & (causes == HEALTHY)] = cause
    silent = ((causes == LOW) & (filled == 0)).sum(axis=0) > 0.9 * (causes == LOW).sum(axis=0)
    return np.where((causes == LOW) & silent, DEAD, causes)
