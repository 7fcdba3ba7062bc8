"""Accuracy of `default`: `rings`, `fringes`, `brightness`, `specialised MODEL` or `other DATA_FOLDER`."""

import sys
from pathlib import Path

import h5py
import numpy as np
from scipy.ndimage import gaussian_filter1d

from felsight import streaking
from felsight.streaking import Instrument, Noise, Restorer
from felsight.streaking.physics.failures import Scenario
from felsight.streaking.simulation.beam import Beam
from felsight.streaking.simulation.interference import coherent_image
from felsight.streaking.simulation.physical import record
from felsight.streaking.simulation.shots import joined_shots, simulate_batches
from felsight.streaking.simulation.xray_pulses import sase_wave
from felsight.streaking.training.evaluation import bright_pixels
from felsight.streaking.tubes.baselines import mean_of_neighbours

SHOTS = 100
SASE = Beam(pulse="sase", fwhm_fs=(0.5, 10), bandwidth_ev=4)
UNEVEN = Instrument.read(Path(__file__).with_name("uneven_ring.toml"))
REAL_NOISE = {"pulse_height_spread": 0.2, "background": 0.05, "electronic": 0.1}
LOUD_NOISE = REAL_NOISE | {"electronic": 3}


def even_ring(bins, step_ev, tubes):
    """For electrons of 100 eV in a circular field, with tubes that resolve 1 eV."""
    return Instrument(
        angles_deg=np.arange(tubes) * 360 / tubes,
        energy_bins=bins,
        energy_step_ev=step_ev,
        energy_start_ev=100 - bins * step_ev / 2,
        resolution_ev=1,
        ellipticity=1,
    )


def images(ring, beam=SASE):
    """Noiseless, and summing to 1."""
    return joined_shots(simulate_batches(SHOTS, Noise(electrons=1), ring, (12, 20), seed=22, beam=beam)).clean


def scores(ring, shapes, noise, failures=0, model="default"):
    """MSE over the best smoothing's and over the input's, and coverage in bright (and failed) pixels."""
    rng, tubes = np.random.default_rng(23), ring.shape[1]
    failed = Scenario(failures, failures).draw(rng, len(shapes), tubes)
    noisy = np.array([record(rng, shape, noise, np.ones(tubes)) for shape in shapes])
    noisy, clean = np.where(failed[:, None], np.float32(0), noisy), noise.electrons * shapes
    restored, errors = Restorer.load(model).for_run(ring, noisy[:64], failed[:64])(noisy, failed)
    filled = mean_of_neighbours(noisy, failed)
    widths = np.geomspace(0.1, 12, 20)
    smoothed = min(((gaussian_filter1d(filled, width, axis=1) - clean) ** 2).mean() for width in widths)
    judged = bright_pixels(clean) & failed[:, None] if failures else bright_pixels(clean)
    mse, inside = ((restored - clean) ** 2).mean(), np.abs(restored - clean) <= 1.645 * errors
    return mse / smoothed, mse / ((filled - clean) ** 2).mean(), inside[judged].mean()


def ring_row(name, ring, model="default", shapes=None):
    shapes = images(ring) if shapes is None else shapes
    cases = [(300, 0), (2000, 0), (10_000, 0), (2000, ring.shape[1] // 3)]
    found = [
        scores(ring, shapes, Noise(electrons=electrons), failures, model) for electrons, failures in cases
    ]
    print(f"| {name} |", " | ".join(f"{ratio:.2f}; {covered:.0%}" for ratio, _, covered in found), "|")


def rings():
    print("| Bins × tubes | 300 electrons | 2,000 | 10,000 | 2,000, a third failed |")
    sizes = [(60, 1, 16), (16, 4, 16), (120, 0.5, 16), (512, 0.15, 16), (60, 1, 8), (60, 1, 12), (60, 1, 32)]
    for bins, step_ev, tubes in sizes:
        ring_row(f"{bins} × {tubes}", even_ring(bins, step_ev, tubes))
    ring_row("{} × {}, uneven".format(*UNEVEN.shape), UNEVEN)


def fringes():
    """The same for SASE pulses whose electrons interfere."""
    for bins, step_ev, tubes in ((60, 1, 16), (120, 0.5, 16)):
        ring, rng = even_ring(bins, step_ev, tubes), np.random.default_rng(22)
        arrivals, lengths, kicks = rng.uniform((0, 0.5, 12), (ring.period_fs, 10, 20), (SHOTS, 3)).T
        waves = [
            sase_wave(rng, ring, at, ring.centre_ev, fwhm, 4)
            for at, fwhm in zip(arrivals, lengths, strict=True)
        ]
        shapes = [coherent_image(wave, kick, ring) for wave, kick in zip(waves, kicks, strict=True)]
        ring_row(f"{bins} × {tubes}, with fringes", ring, shapes=np.array(shapes))


def specialised(model):
    for name in ("default", model):
        ring_row(name, UNEVEN, name)


def brightness():
    ring = even_ring(60, 1, 16)
    shapes, powers = images(ring, Beam()), range(2, 8)
    print("| Electrons |", " | ".join(f"1e{power}" for power in powers), "|")
    for name, faults in (("Counted", {}), ("Analogue", REAL_NOISE), ("Noisy", LOUD_NOISE)):
        found = [scores(ring, shapes, Noise(electrons=10**power, **faults)) for power in powers]
        print(f"| {name} |", " | ".join(f"{ratio:.2f}; {covered:.0%}" for _, ratio, covered in found), "|")


def other(folder):
    """Shots from another group's simulator, in electron_counts.h5."""
    with h5py.File(Path(folder) / "electron_counts.h5") as file:
        counts, reference = file["counts"][()], file["other_counts"][()] / 3
    for failed in ((), (4, 5, 13)):
        excess = ((streaking.restore(counts, failed) - reference) ** 2).mean() - reference.mean() / 3
        print(f"failed {failed}: excess MSE {excess:.4f}")


if __name__ == "__main__":
    jobs = {
        "rings": rings,
        "fringes": fringes,
        "brightness": brightness,
        "specialised": specialised,
        "other": other,
    }
    jobs[sys.argv[1]](*sys.argv[2:])
