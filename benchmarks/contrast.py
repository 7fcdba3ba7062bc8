"""How well β is recovered: `paper`, `detectors` or `coverage`.

β is compared with what the true photon maps of the same frames give, which takes out most of the shot noise.
"""

import sys

import numpy as np

from felsight import xpfs
from felsight.live import RunningAnalysis
from felsight.xpfs import Detector, Light
from felsight.xpfs.simulation.frames import simulate_batches

# name: (noise in photons, cloud widths, clipped, cell side, k̄)
DETECTORS = {
    "A": (0.02, (0.15,), False, 1, 0.2),
    "B": (0.06, (0.25, 0.45), False, 1, 0.15),
    "C": (0.12, (0.2,), True, 2, 0.3),
    "D": (0.03, (0.7,), False, 3, 0.4),
    "E": (0.08, (0.3, 0.6), True, 2, 0.3),
}


def both(batches, detector):
    """β from the frames, and from their true maps less the edge cells."""
    counted, true = (
        RunningAnalysis(xpfs.ContrastPlan(plan))
        for plan in (xpfs.PhotonsPlan(detector), xpfs.PhotonsPlan(method="counts"))
    )
    for batch in batches:
        counted.add(batch.adu)
        true.add(batch.photons[:, 1:-1, 1:-1])
    found, truth = counted.result().summary, true.result().summary["beta"][0]
    beta = found["beta"][0]
    return (
        f"true maps {truth:.4f}  raw {found['raw_beta'][0]:.4f}  corrected {beta:.4f} ± "
        f"{found['beta_errors'][0]:.4f}  off by {beta - truth:+.4f}"
    )


def paper():
    for highest, frames in ((0.2, 1000), (2, 60)):
        for contrast in (0.1, 0.4, 0.7, 1.0):
            light = Light(kbar=(0.025, highest), modes=contrast**-2)
            found = both(simulate_batches(xpfs.PAPER, frames, (900, 900), light, seed=11), xpfs.PAPER)
            print(f"k̄ to {highest}, C {contrast}: {found}", flush=True)
    one_pixel = xpfs.PAPER.model_copy(update={"bin": 1})
    for size, modes in ((1.5, 1), (3, 2), (6, 1)):
        light = Light(kbar=(0.15, 0.15), speckle_px=size, modes=modes, jitter=0.3, slope=3)
        found = both(simulate_batches(one_pixel, 500, (180, 180), light, seed=12), one_pixel)
        print(f"one-pixel cells, speckle of {size} pixels, {modes} modes: {found}", flush=True)


def detectors():
    for name, (noise, clouds, clipped, side, kbar) in DETECTORS.items():
        true = Detector(
            adu_per_photon=120,
            noise_adu=120 * noise,
            pedestal_adu=0 if clipped else 900,
            cloud_sigmas_px=clouds,
            clipped=clipped,
            bin=side,
        )
        for kind, size in (("aligned", None), ("physical", 1.7 * side)):
            light = Light(
                kbar=(kbar, kbar), speckle_px=size, modes=2 if size is None else 1, jitter=0.3, slope=3
            )
            batches = list(simulate_batches(true, 500, (96 * side, 96 * side), light, seed=13))
            found = xpfs.calibrate(np.concatenate([batch.adu for batch in batches])[:300]).detector
            result = both(batches, found.model_copy(update={"bin": side}))
            print(f"{name} {kind:<8} gain {found.adu_per_photon / 120:.3f}  {result}", flush=True)


def coverage():
    for kind, size in (("aligned", None), ("correlated", 6)):
        light, inside = Light(kbar=(0.5, 0.5), speckle_px=size, modes=1, jitter=0.3, slope=3), []
        for seed in range(200):
            found = xpfs.contrast(xpfs.simulate(100, light=light, seed=seed).adu, "paper")
            inside.append(abs(found.beta[0] - light.beta(3)) < 1.96 * found.beta_errors[0])
        print(f"{kind}: the 95% interval covers in {np.mean(inside):.1%} of 200 runs", flush=True)


if __name__ == "__main__":
    {"paper": paper, "detectors": detectors, "coverage": coverage}[sys.argv[1]]()
