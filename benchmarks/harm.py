"""Whether `default`, or the model named, leaves any shot worse: over rings, noises and brightness."""

import sys

import numpy as np
from restoration import REAL_NOISE, UNEVEN, even_ring

from felsight.streaking import Noise, Restorer
from felsight.streaking.simulation.physical import record, tube_gains
from felsight.streaking.simulation.variety import varied_image
from felsight.streaking.training.evaluation import bright_pixels

SHOTS, ELECTRONS, SEED = 512, (1e3, 1e4, 1e5, 1e6, 1e7), 77
# A shot counts as harmed past this many times its input's MSE.
HARMED = 1.25
RINGS = [
    *(even_ring(*size) for size in ((60, 1, 16), (120, 0.5, 16), (24, 2.5, 20), (60, 1, 8), (200, 0.8, 16))),
    UNEVEN,
]


def plain(**faults):
    def recorded(rng, image, electrons):
        noise = Noise(electrons=electrons, **faults)
        return record(rng, image, noise, tube_gains(rng, image.shape[1], noise.gain_spread))

    return recorded


def rescaled(rng, image, electrons):
    gains = tube_gains(rng, image.shape[1], 0.1)
    return record(rng, image * gains.astype(np.float32), Noise(electrons=electrons), 1 / gains)


def digitised(rng, image, electrons):
    return np.rint(20 * plain(pulse_height_spread=0.3, electronic=0.1)(rng, image, electrons)).clip(0) / 20


NOISES = {
    "Counted": plain(),
    "Counted, and divided by known gains": rescaled,
    "Analogue": plain(**REAL_NOISE),
    "Digitised, and clipped at zero": digitised,
    "Electronic noise of 3 electrons": plain(pulse_height_spread=0.3, electronic=3),
    "Unknown gain differences of 10%": plain(pulse_height_spread=0.2, gain_spread=0.1),
}


def case(restorer, noisy, clean):
    """Each shot's MSE after and before, and the share of the bright pixels that their interval covers."""
    restored, errors = restorer(noisy, np.zeros(noisy.shape[::2], bool))
    after, before = (((images - clean).astype(float) ** 2).mean(axis=(1, 2)) for images in (restored, noisy))
    return after, before, (np.abs(restored - clean) <= 1.645 * errors)[bright_pixels(clean)].mean()


if __name__ == "__main__":
    rng, model = np.random.default_rng(SEED), Restorer.load(sys.argv[1] if sys.argv[1:] else "default")
    shapes = [
        np.array([varied_image(rng, ring, 90, max(60, int(ring.window_ev)), {}) for _ in range(SHOTS)])
        for ring in RINGS
    ]
    print("| Noise | Worst case | Shots harmed | Worst shot | Coverage |")
    for name, recorded in NOISES.items():
        cases = [
            case(
                model.for_ring(ring), np.array([recorded(rng, one, count) for one in images]), count * images
            )
            for ring, images in zip(RINGS, shapes, strict=True)
            for count in ELECTRONS
        ]
        after, before, covered = map(np.array, zip(*cases, strict=True))
        by_case, by_shot = after.sum(axis=1) / before.sum(axis=1), after / before
        print(
            f"| {name} | {by_case.max():.2f} | {(by_shot > HARMED).mean():.1%} | {by_shot.max():.1f} "
            f"| {covered.min():.0%} to {covered.max():.0%} |"
        )
