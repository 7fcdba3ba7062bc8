import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from felsight import InputError, xpfs
from felsight.learning.model import SHIPPED, STEPS, WEIGHTS, load_model
from felsight.learning.runtime import infer
from felsight.xpfs.counting.counter import PhotonCounter, choose_model
from felsight.xpfs.counting.screening import screen_for
from felsight.xpfs.physics import patches
from felsight.xpfs.physics.charge import Drift
from felsight.xpfs.simulation.clouds import charge_frames
from felsight.xpfs.simulation.variety import independent_photons

DETECTORS = {
    "paper": xpfs.PAPER,
    "one pixel": xpfs.Detector(adu_per_photon=150, noise_adu=4, cloud_sigmas_px=(0.15,), clipped=False),
    "wide": xpfs.Detector(adu_per_photon=100, noise_adu=8, cloud_sigmas_px=(0.3, 0.6), clipped=True, bin=2),
}


@pytest.fixture(params=DETECTORS)
def counted(request):
    """A detector's screen, some frames, and ONNX Runtime's answers for their lit cells."""
    detector, rng = DETECTORS[request.param], np.random.default_rng(3)
    model = choose_model("network", None, detector, detector.bin)
    photons = independent_photons(rng, np.array([0.02, 0.1, 0.1, 0.5]), np.full(4, 0.5), 150)
    charge = patches.padded(charge_frames(rng, photons[:, :, :131], detector.bin, detector), detector.bin)
    screen = screen_for(model, detector, detector.bin)
    cells = patches.lit_cells(charge, detector.bin, screen.threshold)
    detector_inputs = patches.conditions(detector)[: 0 if model.name == "paper" else None]
    return (
        screen,
        charge,
        infer(model, patches.gather(charge, cells, detector.bin, detector_inputs), 512)[:, 0],
    )


def test_the_steps_give_what_the_graph_gives(counted):
    screen, charge, expected = counted
    np.testing.assert_allclose(replace(screen, table=screen.table * np.nan)(charge)[1], expected, atol=1e-4)


def test_the_table_settles_many_cells_as_the_network_would(counted):
    screen, charge, expected = counted
    found = screen(charge)[1]
    assert (np.abs(found - expected) > 1e-4).mean() > 0.1
    assert (np.rint(found).clip(0) != np.rint(expected).clip(0)).mean() < 0.0005


def test_a_stored_model_without_steps_counts_the_same_from_its_graph():
    shutil.copytree(
        SHIPPED / "xpfs" / "cell-2", "mine", ignore=shutil.ignore_patterns(STEPS, "snapshots.zip")
    )
    adu = xpfs.simulate(4, DETECTORS["wide"], kbar=0.3).adu
    assert np.array_equal(*(xpfs.photons(adu, DETECTORS["wide"], model=name) for name in ("mine", "cell-2")))


def test_each_frames_own_gain_and_pedestal_are_undone():
    detector, drift = DETECTORS["one pixel"], Drift(np.array([1, 2, 0.5]), np.array([0, 64, -32]))
    counter = PhotonCounter(detector, 1, choose_model("network", None, detector, 1))
    adu, good = xpfs.simulate(3, detector).adu.round()[:, None], np.ones((1, 90, 90), bool)
    drifted = (adu.T * drift.gain + drift.pedestal_adu).T.astype(np.float32)
    assert np.array_equal(counter.events(drifted, good, drift).maps(), counter.events(adu, good).maps())


@pytest.mark.parametrize("fault", ["missing", "cut", "another network's", "another shape"])
def test_bad_weights_are_refused_by_name(fault):
    shutil.copytree(SHIPPED / "xpfs" / "paper", "mine", ignore=shutil.ignore_patterns("snapshots.zip"))
    path, weights = Path("mine", WEIGHTS), load_model("xpfs", "paper").weights()
    path.unlink()
    if fault == "cut":
        path.write_bytes((SHIPPED / "xpfs" / "paper" / WEIGHTS).read_bytes()[:5000])
    elif fault == "another network's":
        save_file(load_model("streaking", "paper").weights(), path)
    elif fault == "another shape":
        names = "layers.1.0.weight", "layers.1.0.bias"
        save_file(weights | {name: np.repeat(weights[name], 3, 0) for name in names}, path)
    with pytest.raises(InputError, match=r"weights.safetensors is missing or damaged"):
        xpfs.photons(xpfs.simulate(2).adu, "paper", model="mine")
