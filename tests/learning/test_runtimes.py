"""The compiled networks against PyTorch and ONNX Runtime, which share none of their code."""

import shutil
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from felsight import InputError, streaking, xpfs
from felsight.learning.model import SHIPPED, WEIGHTS, load_model
from felsight.learning.runtime import infer
from felsight.streaking.restoration.ring_network import DESIGNS, RingNetwork
from felsight.streaking.restoration.ring_runtime import RingRuntime
from felsight.xpfs.counting.counter import choose_model
from felsight.xpfs.counting.screening import screen_for
from felsight.xpfs.physics import patches
from felsight.xpfs.simulation.clouds import charge_frames
from felsight.xpfs.simulation.variety import independent_photons

DETECTORS = {
    "paper": xpfs.PAPER,
    "one pixel": xpfs.Detector(adu_per_photon=150, noise_adu=4, cloud_sigmas_px=(0.15,), clipped=False),
    "wide": xpfs.Detector(adu_per_photon=100, noise_adu=8, cloud_sigmas_px=(0.3, 0.6), clipped=True, bin=2),
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(("shots", "bins", "tubes"), [(1, 60, 16), (29, 17, 9), (2, 130, 32)])
def test_the_compiled_ring_network_is_pytorchs(design, shots, bins, tubes):
    torch.manual_seed(0)
    network, planes = RingNetwork(DESIGNS[design], bins, tubes, 0.25), torch.rand(shots, 4, bins, tubes)
    for name, values in network.state_dict().items():
        if values.is_floating_point():
            values += 0.5 * torch.rand_like(values) if "running" in name else 0.03 * torch.randn_like(values)
    weights = {name: values.numpy() for name, values in network.state_dict().items()}
    expected = network.eval()(planes).detach().numpy()
    np.testing.assert_allclose(RingRuntime(weights, 0.25)(planes.numpy()), expected, rtol=2e-3, atol=1e-4)


def test_a_ring_model_stored_by_release_0_1_gives_the_answers_that_it_gave():
    def wave(name, shape):
        phases = 0.7 * np.arange(np.prod(shape)) ** 2 + zlib.crc32(name.encode()) % 1000
        return np.sin(phases).reshape(shape).astype(np.float32)

    stored = RingNetwork(DESIGNS["ring"], 60, 16, 0.25).state_dict()
    runtime = RingRuntime({name: 0.05 * wave(name, values.shape) for name, values in stored.items()}, 0.25)
    image, width = 1e4 * runtime(np.abs(wave("planes", (1, 4, 60, 16))))[0, :, ::20, ::9]
    assert image.ravel() == pytest.approx([1.855, 1.127, 9.396, 1.068, 1.577, 1.269], rel=2e-3)
    assert width.ravel() == pytest.approx([9.347, 7.170, 20.92, 6.987, 8.575, 7.605], rel=2e-3)


@pytest.fixture(params=DETECTORS)
def counted(request):
    """A detector's screen, some frames, and ONNX Runtime's answers for their lit cells."""
    detector, rng = DETECTORS[request.param], np.random.default_rng(3)
    model = choose_model("network", None, detector, detector.bin)
    photons = independent_photons(rng, np.array([0.02, 0.1, 0.1, 0.5]), np.full(4, 0.5), 150)
    charge = patches.padded(charge_frames(rng, photons[:, :, :131], detector.bin, detector), detector.bin)
    screen = screen_for(model, detector, detector.bin)
    cells = patches.lit_cells(charge, detector.bin, screen.threshold)
    told = patches.conditions(detector)[: 0 if model.name == "paper" else None]
    return screen, charge, infer(model, patches.gather(charge, cells, detector.bin, told), 512)[:, 0]


def test_the_compiled_patch_network_is_onnx_runtimes(counted):
    screen, charge, expected = counted
    np.testing.assert_allclose(replace(screen, table=screen.table * np.nan)(charge)[1], expected, atol=1e-4)


def test_the_table_settles_many_cells_as_the_network_would(counted):
    screen, charge, expected = counted
    found = screen(charge)[1]
    assert (np.abs(found - expected) > 1e-4).mean() > 0.1
    assert (np.rint(found).clip(0) != np.rint(expected).clip(0)).mean() < 0.002


@pytest.mark.parametrize("fault", ["missing", "cut", "another network's", "another shape"])
@pytest.mark.parametrize("job", ["streaking", "xpfs"])
def test_bad_weights_are_refused_by_name(job, fault):
    shutil.copytree(SHIPPED / job / "paper", "mine")
    path, weights = Path("mine", WEIGHTS), load_model(job, "paper").weights()
    path.unlink()
    if fault == "cut":
        path.write_bytes((SHIPPED / job / "paper" / WEIGHTS).read_bytes()[:5000])
    elif fault == "another network's":
        save_file(load_model("xpfs" if job == "streaking" else "streaking", "paper").weights(), path)
    elif fault == "another shape":
        name = "body.0.back" if job == "streaking" else "layers.1.0"
        save_file(
            weights | {key: np.repeat(weights[key], 3, 0) for key in (f"{name}.weight", f"{name}.bias")}, path
        )
    with pytest.raises(InputError, match=r"weights.safetensors is missing or damaged"):
        if job == "streaking":
            streaking.restore(streaking.simulate(2, None).noisy, model="mine")
        else:
            xpfs.photons(xpfs.simulate(2).adu, "paper", model="mine")


def test_a_models_hash_follows_the_weights_that_run():
    shutil.copytree(SHIPPED / "streaking" / "paper", "mine")
    before = load_model("streaking", "mine")
    save_file(before.weights() | {"head.bias": 2 * before.weights()["head.bias"]}, Path("mine", WEIGHTS))
    assert load_model("streaking", "mine").sha256 != before.sha256 == load_model("streaking", "paper").sha256
