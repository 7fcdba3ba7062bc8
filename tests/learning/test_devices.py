"""The CUDA path. "cpu:0" runs its code on the CPU; where there is a card, every test runs on that too."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from scipy import stats

from felsight import InputError, streaking, xpfs
from felsight.learning import accelerated
from felsight.learning.draws import Draws
from felsight.streaking import training as restoration
from felsight.streaking.physics import forward, orientation
from felsight.streaking.restoration import device_features, features
from felsight.streaking.restoration.scope import Scope as RingScope
from felsight.streaking.simulation import device_shots
from felsight.xpfs import training as counting
from felsight.xpfs.counting import counter
from felsight.xpfs.physics.scope import Scope

UNEVEN = streaking.Instrument(angles_deg=[0, 30, 75, 90, 140, 180, 200, 250, 275, 320], energy_bins=34)
WIDE = xpfs.Detector(adu_per_photon=100, noise_adu=8, cloud_sigmas_px=(0.3, 0.6), gain_spread=0.1, bin=2)


@pytest.fixture(params=["cpu:0", *["cuda"] * torch.cuda.is_available()])
def device(request):
    return request.param


def assert_alike(ours, theirs, measures):
    """Each measure of a shot has the same distribution in both sets."""
    for name, measure in measures.items():
        assert stats.ks_2samp(measure(*ours), measure(*theirs)).pvalue > 1e-3, name


def roughness(images):
    return np.abs(np.diff(images, axis=1)).mean(axis=(1, 2))


@pytest.mark.parametrize(("model", "noise"), [("paper", None), ("default", streaking.Noise())])
def test_restored_shots_agree_with_the_cpus(device, model, noise):
    noisy = streaking.simulate(21, noise, failed=[4]).noisy
    ours, exact = (
        streaking.restore_in_full(noisy, [4], model=model, device=name) for name in (device, "cpu")
    )
    for part in ("data", "errors"):
        a, b = (getattr(result.quantities["restored"], part) for result in (ours, exact))
        assert 0 < np.sqrt(((a - b) ** 2).mean() / (b**2).mean()) < 0.005


@pytest.mark.parametrize("detector", [xpfs.PAPER, WIDE], ids=["matched", "general"])
def test_counted_photons_agree_with_the_cpus(device, detector, monkeypatch):
    monkeypatch.setattr(counter, "_STRIP_CELLS", 600)
    adu = xpfs.simulate(37, detector, xpfs.Light(kbar=(0.05, 1))).adu
    ours, exact = (xpfs.photons(adu, detector, device=name) for name in (device, "cpu"))
    assert (ours != exact).mean() < 1e-3
    assert (ours * (ours - 1)).sum() / ours.sum() ** 2 == pytest.approx(
        (exact * (exact - 1)).sum() / exact.sum() ** 2, rel=1e-3
    )


def test_rows_past_half_precision_are_worked_out_in_full(device):
    layer, inputs = torch.nn.Conv2d(1, 1, 1), np.ones((5, 1, 2, 2), np.float32)
    layer.load_state_dict({"weight": torch.full((1, 1, 1, 1), 3.0), "bias": torch.zeros(1)})
    inputs *= np.array([1, 2, 1e5, 4, 5], np.float32)[:, None, None, None]
    assert accelerated.Accelerated(layer, device)(inputs) == pytest.approx(3 * inputs)


def test_a_device_that_answers_wrongly_is_refused(device, monkeypatch):
    finish = accelerated.Lane.finish
    monkeypatch.setattr(accelerated.Lane, "finish", lambda lane, rows: 1.1 * finish(lane, rows))
    with pytest.raises(InputError, match="differ from the CPU's by 10"):
        accelerated.Accelerated(torch.nn.Identity(), device)(np.full((3, 1, 2, 2), 9, np.float32))


def test_streaks_planes_and_turns_are_the_cpus(device):
    rng = np.random.default_rng(0)
    draws = Draws(rng, device)
    spectra = rng.random((80, 60), np.float32)
    shifts = rng.normal(0, 40, (80, 16))
    tubes = np.zeros((16, 60), np.float32)
    forward.add_streaks(spectra, shifts, tubes)
    found = device_shots.streaks(draws.tensor(spectra[None]), draws.tensor(shifts[None]))
    assert found[0].cpu().numpy() == pytest.approx(tubes.T, abs=1e-3)

    run = streaking.simulate(20, None, failed=[2, 9])
    images, failed = draws.tensor(run.noisy), draws.tensor(run.failed)
    planes = device_features.paper_planes(images, failed).cpu().numpy()
    assert np.abs(planes - features.paper_planes(run.noisy, run.failed)).max() < 1e-3
    for ours, theirs in zip(
        device_features.count_planes(images, failed),
        features.count_planes(run.noisy, run.failed),
        strict=True,
    ):
        assert np.abs(ours.cpu().numpy() - theirs).max() < 1e-4

    turned = orientation.turn(streaking.simulate(20).noisy, np.arange(20))
    turns = device_features.turns_to_standard(draws.tensor(turned), failed)
    assert (turns.cpu().numpy() - orientation.turns_to_standard(turned, run.failed)) % 8 == pytest.approx(0)
    assert np.array_equal(
        device_features.turn(images, turns).cpu(), orientation.turn(run.noisy, turns.cpu().numpy())
    )


@pytest.mark.parametrize(
    "scope",
    [RingScope(noise="paper"), RingScope(noise="physical"), RingScope(noise="physical", instrument=UNEVEN)],
    ids=["paper", "physical", "uneven"],
)
def test_training_shots_have_the_cpus_distributions(device, scope):
    task = restoration.restoration_task(scope, "ring-2")
    ours = [values.cpu().numpy() for values in task.batch_on(device, np.random.default_rng(1), 1000)]
    assert_alike(
        ours,
        task.batch(np.random.default_rng(2), 1000),
        {
            "signal": lambda planes, clean, weights: clean.mean(axis=(1, 2)),
            "sharpness": lambda planes, clean, weights: roughness(clean),
            "dimmest tube": lambda planes, clean, weights: clean.sum(axis=1).min(axis=1).round(2),
            "change round the ring": lambda planes, clean, weights: roughness(clean.swapaxes(1, 2)),
            "noise": lambda planes, clean, weights: (planes[:, 0] - clean).std(axis=(1, 2)),
            "third plane": lambda planes, clean, weights: planes[:, 2].mean(axis=(1, 2)),
            "weights": lambda planes, clean, weights: np.broadcast_to(weights, clean.shape).mean(axis=(1, 2)),
        },
    )


def test_simulated_electrons_are_counted_and_streaked_as_their_truth_says(device):
    noise = streaking.Noise(electrons=3000, pulse_height_spread=0.5, electronic=1)
    run = streaking.simulate(100, noise, failed=[3], device=device)
    assert not run.noisy[..., 2].any()
    misses = np.delete((run.noisy - run.clean) / np.sqrt(1.25 * run.clean + 1), 2, axis=2)
    assert (misses.mean(), misses.std()) == pytest.approx((0, 1), abs=0.015)
    found = streaking.pulses(
        run.noisy[:16], streaking.Instrument(rotation="increasing"), [3], find_failed=False
    )
    assert np.median(np.abs(found["kick"] - run.kicks_ev[:16])) < 0.5


@pytest.mark.parametrize("speckle_px", [None, 5])
def test_simulated_frames_have_their_contrast_and_the_cpus_charge(device, speckle_px):
    light = xpfs.Light(kbar=(0.5, 0.5), modes=2, speckle_px=speckle_px)
    ours, theirs = (xpfs.simulate(100, WIDE, light, device=name) for name in (device, "cpu"))
    k = ours.photons
    assert (k.mean(), (k * (k - 1)).mean() / k.mean() ** 2 - 1) == pytest.approx(
        (0.5, light.beta(2)), abs=0.03
    )

    def leaked(run):
        return run.adu.reshape(100, 45, 2, 45, 2).sum(axis=(2, 4)) - 100 * run.photons

    assert leaked(ours).var() / k.mean() == pytest.approx(
        leaked(theirs).var() / theirs.photons.mean(), rel=0.02
    )
    assert ours.adu.std() == pytest.approx(theirs.adu.std(), rel=0.02)


@pytest.mark.parametrize(
    "scope", [Scope(cell_px=3, detector=xpfs.PAPER), Scope(cell_px=2)], ids=["one", "many"]
)
def test_the_shipped_counters_do_as_well_on_patches_made_on_the_device(device, scope):
    from felsight.learning.model import load_model
    from felsight.learning.runtime import infer

    task = counting.counting_task(scope, "patch")
    model = load_model("xpfs", "paper" if scope.detector else "cell-2")
    ours = [values.cpu().numpy() for values in task.batch_on(device, np.random.default_rng(1), 600)]
    found, usual = (
        ((weights * (infer(model, rows, 4096)[:, 0] - photons) ** 2).mean(), len(rows))
        for rows, photons, weights in (ours, task.batch(np.random.default_rng(1), 600))
    )
    assert found == pytest.approx(usual, rel=0.12)


@pytest.mark.parametrize(
    "command",
    [
        "streaking train --batch 8",
        "streaking train --noise paper --architecture cae-256 --stored-images 20 --batch 4",
        "xpfs train --bin 2 --batch 4",
    ],
)
def test_half_precision_training_on_the_device_lowers_the_loss(felsight, device, command, monkeypatch):
    monkeypatch.setattr(restoration, "_VALIDATION_SHOTS", 32)
    card = felsight(f"{command} -o mine --device {device} --half --steps 16 --epochs 8 --learning-rate 0.002")
    assert card["training"]["half"]
    assert card["training"]["losses"][-1] < card["training"]["losses"][0]


def test_the_commands_take_a_device_and_record_it(felsight, device):
    for job, analysis in (("streaking", "restore"), ("xpfs", "photons --detector paper")):
        felsight(f"{job} simulate -o {job}.h5 --shots 20 --device {device}")
        assert felsight(f"{job} {analysis} {job}.h5 -o {job}-out.h5 --device {device}")["device"] == device
        with h5py.File(f"{job}-out.h5") as result:
            assert len(result["entry/shot/data"]) == 20


@pytest.mark.parametrize(
    "command", ["streaking simulate", "xpfs train", "streaking restore run.npy", "xpfs photons run.npy"]
)
def test_a_device_that_is_not_there_is_refused(felsight, command):
    np.save(Path("run.npy"), np.ones((4, 60, 16)))
    assert "cannot use cuda:99" in felsight.refusal(command, "-o out --device cuda:99")
    assert "Unknown device gpu" in felsight.refusal(command, "-o out --device gpu")
