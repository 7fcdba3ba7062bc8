"""Measure whether τ's intervals cover, and whether `plan`'s frames give the error that it promises.

python benchmarks/dynamics.py [scan] [series] [plan_counts] [plan_analog]

Every region of a large simulated frame is a measurement of its own.
"""

import sys

import numpy as np

from felsight import xpfs
from felsight.xpfs import Light, Motion


def tiles(count, side):
    return np.arange(1, count**2 + 1).reshape(count, count).repeat(side, axis=0).repeat(side, axis=1)


def simulated(frames, side, light, cell_px=1, motion=None):
    return xpfs.simulate(frames, light=light, shape=side, bin=cell_px, motion=motion, seed=1)


def report(what, found, tau):
    covered = np.mean((found.tau_low <= tau) & (tau <= found.tau_high))
    print(
        f"{what}: median τ / truth {np.nanmedian(found['tau']) / tau:.3f}, "
        f"error {np.nanmedian(found.tau_errors / found['tau']):.0%}, covered {covered:.0%}, "
        f"one-sided {np.isnan(found['tau']).mean():.0%}",
        flush=True,
    )


def scan():
    for stretch in (0.6, 1.0, 1.6):
        motion = Motion(tau=6, stretch=stretch, delays=(0, 0.5, 1, 2, 4, 8, 20))
        run = simulated(360, 192, Light(kbar=(0.5, 0.5), jitter=0.3), motion=motion)
        options = {
            "table": {name: run[name] for name in ("delay", "split")},
            "delay": "delay",
            "split": "split",
        }
        report(
            f"scan, γ = {stretch}",
            xpfs.dynamics(run["photons"], method="counts", regions=tiles(16, 12), **options),
            6,
        )


def series():
    rng, tau = np.random.default_rng(1), 10
    kept, field = np.exp(-1 / tau), rng.standard_normal((2, 256, 256), np.float32)
    light = np.empty((400, 256, 256), np.float32)
    for frame in light:
        field = kept * field + np.sqrt(1 - kept**2) * rng.standard_normal(field.shape, np.float32)
        frame[:] = (field**2).mean(axis=0) * rng.gamma(9, 1 / 9)
    for kbar in (0.05, 2):
        counts = rng.poisson(kbar * light).astype(np.uint8)
        found = xpfs.correlate(counts, method="counts", regions=tiles(16, 16), frame_time=1, two_time_side=8)
        report(f"series, k̄ = {kbar}", found, tau)


def planned_run(detector, cell_px, light, side):
    """Simulate a hundred regions, each with the frames that are planned for ± 0.05."""
    options = {"kbar": light.kbar[0], "beta": light.beta(cell_px), "speckle_px": light.speckle_px}
    frames = xpfs.plan(detector, pixels=side**2, rate=1, precision=0.05, **options).summary["frames"]
    return simulated(frames, 10 * side, light, cell_px)


def plan_counts():
    photons = planned_run(None, 1, Light(kbar=(0.05, 0.05), speckle_px=2.5), 24)["photons"]
    # Each on its own, as regions that are analysed together share the error of the speckle's shape.
    regions = [tile for strip in np.split(photons, 10, axis=1) for tile in np.split(strip, 10, axis=2)]
    betas = [xpfs.contrast(tile, method="counts")["beta"][0] for tile in regions]
    print(
        f"counts, speckle of 2.5 pixels: β from {len(photons)} frames scatters by {np.std(betas, ddof=1):.4f}"
    )


def plan_analog():
    frames = planned_run("paper", 3, Light(kbar=(0.2, 0.2)), 48)["frames"]
    betas = xpfs.contrast(frames, "paper", regions=tiles(10, 48))["beta"]
    print(f"the paper's detector: β from {len(frames)} frames scatters by {np.std(betas, ddof=1):.4f}")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (scan, series, plan_counts, plan_analog)}
    for name in sys.argv[1:] or checks:
        checks[name]()
