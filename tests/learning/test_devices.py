"""The CUDA path. "cpu:0" runs its code on the CPU; where there is a card, every test runs on that too."""

import numpy as np
import pytest
import torch

from felsight import InputError, streaking, xpfs
from felsight.learning import accelerated
from felsight.learning.feeding import made_ahead

WIDE = xpfs.Detector(adu_per_photon=100, noise_adu=8, cloud_sigmas_px=(0.3, 0.6), gain_spread=0.1, bin=2)


@pytest.fixture(params=["cpu:0", *["cuda"] * torch.cuda.is_available()])
def device(request):
    return request.param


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
def test_counted_photons_agree_with_the_cpus(device, detector):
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
    finish = accelerated.GraphStream.finish
    monkeypatch.setattr(accelerated.GraphStream, "finish", lambda stream, rows: 1.1 * finish(stream, rows))
    with pytest.raises(InputError, match="differ from the CPU's by 10"):
        accelerated.Accelerated(torch.nn.Identity(), device)(np.full((3, 1, 2, 2), 9, np.float32))


def test_batches_that_are_made_ahead_come_in_order():
    batches = made_ahead(lambda step: np.full(2, step * step), range(3, 40), workers=2, pinned=False)
    assert [batch[1] for batch in batches] == [step * step for step in range(3, 40)]


@pytest.mark.parametrize("noise", ["physical", "paper"])
def test_a_seed_gives_the_same_training_on_any_device(device, noise):
    # Enough steps for a card to record some and replay them, at a learning rate that changes.
    options = {"steps": 12, "batch": 4, "epochs": 3, "learning_rate": 0.001, "half": False}
    on_cpu, on_device = (
        streaking.train(folder, noise=noise, device=name, **options)["loss"]
        for folder, name in (("first", "cpu"), ("second", device))
    )
    assert on_device == pytest.approx(on_cpu, rel=1e-2)


@pytest.mark.parametrize(
    "command", ["streaking train --noise paper --stored-images 20 --batch 4", "xpfs train --bin 2 --batch 4"]
)
def test_half_precision_training_on_the_device_lowers_the_loss(felsight, device, command):
    card = felsight(f"{command} -o mine --device {device} --half --steps 8 --epochs 2 --learning-rate 0.002")
    assert card["training"]["half"]
    assert card["training"]["losses"][-1] < card["training"]["losses"][0]


def test_the_commands_take_a_device_and_record_it(felsight, device, stored):
    for job, analysis in (("streaking", "restore --model paper"), ("xpfs", "photons --detector paper")):
        shots = streaking.simulate(20, None).noisy if job == "streaking" else xpfs.simulate(20).adu
        np.save(f"{job}.npy", shots)
        assert felsight(f"{job} {analysis} {job}.npy -o {job}.h5 --device {device}")["device"] == device
        assert len(stored(f"{job}.h5", "shot")) == 20


@pytest.mark.parametrize(
    "command", ["streaking train", "xpfs train", "streaking restore run.npy", "xpfs photons run.npy"]
)
def test_a_device_that_is_not_there_is_refused(felsight, command):
    np.save("run.npy", np.ones((4, 60, 16)))
    assert "cannot use cuda:99" in felsight.refusal(command, "-o out --device cuda:99")
    assert "Unknown device gpu" in felsight.refusal(command, "-o out --device gpu")
