import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from felsight import InputError, streaking, xpfs
from felsight.learning.loop import train
from felsight.learning.model import SHIPPED, WEIGHTS, load_model
from felsight.learning.muon import orthogonal
from felsight.learning.recipe import Recipe
from felsight.learning.runtime import infer
from felsight.streaking import training as restoration
from felsight.streaking.restoration.scope import Scope as RingScope
from felsight.xpfs import training as counting
from felsight.xpfs.physics.scope import Scope

MODELS = [(folder.parent.name, folder.name) for folder in sorted(SHIPPED.glob("*/*"))]
PAPER = RingScope(noise="paper")


def test_muon_evens_out_singular_values():
    matrix = (
        torch.randn(20, 50, generator=torch.Generator().manual_seed(0)) * torch.logspace(0, -1.5, 20)[:, None]
    )
    assert torch.linalg.svdvals(orthogonal(matrix)).numpy() == pytest.approx(1, abs=0.35)


def test_the_plateau_schedule_falls_tenfold_after_more_than_three_idle_epochs():
    recipe = Recipe(steps=100, batch=2, learning_rate=1e-4, schedule="plateau")
    assert [recipe.rate(0, [3, 2, *[2] * idle]) for idle in (3, 4, 8)] == pytest.approx([1e-4, 1e-5, 1e-6])


@pytest.mark.parametrize(
    "task",
    [counting.counting_task(Scope(cell_px=2), "patch"), restoration.restoration_task(PAPER, "ring")],
    ids=["xpfs", "streaking"],
)
def test_an_interrupted_training_ends_with_the_weights_of_an_unbroken_one(task, monkeypatch):
    monkeypatch.setattr(restoration, "_VALIDATION_SHOTS", 32)
    recipe = Recipe(steps=6, batch=4, learning_rate=1e-2, epochs=2)

    def interrupt(step, scores):
        if step == 4:
            raise KeyboardInterrupt

    train(task, recipe, Path("unbroken"), "")
    with pytest.raises(KeyboardInterrupt):
        train(task, recipe, Path("resumed"), "", report=interrupt)
    assert not Path("resumed").exists()
    with pytest.raises(InputError, match="other settings"):
        train(task, recipe.model_copy(update={"seed": 1}), Path("resumed"), "")
    steps = []
    train(task, recipe, Path("resumed"), "", report=lambda step, scores: steps.append(step))
    assert steps == [4, 5, 6]
    assert Path("resumed", WEIGHTS).read_bytes() == Path("unbroken", WEIGHTS).read_bytes()


@pytest.mark.parametrize(
    "name",
    [
        "cae-32",
        "cae-64",
        "cae-128",
        "cae-256",
        "cae-512",
        "cae-1024",
        "ccnn",
        "padded-1",
        "padded-2",
        "dense",
        "unet",
    ],
)
def test_each_of_the_papers_architectures_maps_an_image_to_an_image(name):
    assert restoration.build_network(name, PAPER)(torch.rand(2, 1, 60, 16)).shape == (2, 1, 60, 16)


@pytest.mark.parametrize(("name", "millions"), [("cae-64", 26), ("cae-512", 16)])
def test_the_autoencoders_cost_what_the_authors_do(name, millions):
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        restoration.build_network(name, PAPER).eval()(torch.rand(1, 1, 60, 16))
    assert counter.get_total_flops() / 2e6 == pytest.approx(millions, rel=0.05)


@pytest.mark.parametrize(
    ("regime", "numbers"),
    [("1tof", {1}), ("3tof", {3}), ("general", {1, 2, 3}), ("1-5", {1, 2, 3, 4, 5}), ("spec", {2})],
)
def test_each_regime_fails_its_numbers_of_detectors(regime, numbers):
    task = restoration.restoration_task(RingScope(noise="paper", regime=regime), "cae-64")
    failed = ~task.batch(np.random.default_rng(0), 100)[0][:, 0].any(axis=1)
    assert set(failed.sum(axis=1)) == numbers
    assert failed[:, [7, 12]].all() == (regime == "spec")


def test_the_papers_recipe_trains_a_model_that_evaluate_reports_on(felsight, monkeypatch):
    monkeypatch.setattr(restoration, "_VALIDATION_SHOTS", 32)
    card = felsight(
        "streaking train -o <cae> --noise paper --architecture cae-256 --recipe paper --regime general "
        "--stored-images 200 --steps 20 --batch 8 --epochs 4"
    )
    assert card["training"]["optimiser"] == "adamw"
    np.save("mine.npy", streaking.simulate(4).noisy)
    found = felsight("streaking evaluate <cae> mean -o report.html --shots 40 --data mine.npy")["scenarios"]
    assert len(found) == 12
    assert found["1-3"]["mse"][1] == pytest.approx(0.078, abs=0.006)
    report = Path("report.html").read_text()
    assert (report.count("<img"), report.count("<table"), "<cae>" in report) == (4, 5, False)


def test_a_model_for_an_uneven_ring_learns_and_refuses_other_emission(felsight, monkeypatch):
    monkeypatch.setattr(restoration, "_VALIDATION_SHOTS", 64)
    ring = streaking.Instrument(
        angles_deg=[0, 30, 75, 90, 140, 180, 200, 250, 275, 320], energy_bins=34, energy_step_ev=0.5
    )
    ring.write_toml(Path("ring.toml"))
    felsight(
        "streaking train -o mine --instrument ring.toml --start-from default --steps 80 --batch 32 --epochs 1"
    )
    run = streaking.simulate(64, streaking.Noise(electrons=300), instrument=ring)
    assert ((streaking.restore(run.noisy, model="mine") - run.clean) ** 2).mean() < 0.7 * (
        (run.noisy - run.clean) ** 2
    ).mean()
    turned = streaking.simulate(64, instrument=ring.model_copy(update={"polarisation_deg": 20}))
    with pytest.raises(InputError, match="emission peaks at"):
        streaking.restore(turned.noisy, model="mine")


def test_training_does_not_start_from_weights_that_would_leave_it_half_untrained(felsight):
    streaking.Instrument(energy_bins=34).write_toml(Path("ring.toml"))
    command = "streaking train -o mine --start-from default"
    assert "another architecture" in felsight.refusal(command, "--instrument ring.toml --intervals-only")
    other = {"ring": "ring-2", "ring-2": "ring"}[load_model("streaking", "default").card.architecture]
    assert f"not {other}" in felsight.refusal(command, "--architecture", other)


def test_a_matched_counter_trains_and_is_refused_for_another_detector(felsight):
    detector = xpfs.Detector(adu_per_photon=50, noise_adu=2, cloud_sigmas_px=(0.4,), bin=4)
    detector.write(Path("d.toml"))
    felsight("xpfs train -o mine --detector d.toml --steps 150 --batch 4 --epochs 2")
    run = xpfs.simulate(20, detector, shape=(80, 80))
    assert (xpfs.photons(run.adu, detector, model="mine") != run.photons).mean() < 0.015
    with pytest.raises(InputError, match=r"mean cloud width.*xpfs train"):
        xpfs.photons(run.adu, detector.model_copy(update={"cloud_sigmas_px": (0.7,)}), model="mine")


def test_the_papers_u_net_trains_by_its_recipe_and_takes_any_frame_size():
    task = counting.FrameCounting(
        Scope(cell_px=3, detector=xpfs.PAPER, mix="low"), "unet", validation_frames=2
    )
    card = train(
        task,
        counting.RECIPES["paper"].model_copy(update={"steps": 30, "batch": 4, "epochs": 2}),
        Path("unet"),
        "",
    )
    assert card.scores["loss"] == pytest.approx(min(card.training["losses"]), abs=1e-6)
    assert xpfs.photons(
        xpfs.simulate(2, shape=(51, 102)).adu[:, :50], "paper", method="unet", model="unet"
    ).shape == (2, 17, 34)


@pytest.mark.parametrize(("job", "name"), MODELS)
def test_a_shipped_graph_is_its_weights_and_comes_from_the_train_command(job, name):
    model = load_model(job, name)
    card, physics = model.card, (restoration if job == "streaking" else counting)
    scope = (RingScope if job == "streaking" else Scope)(**card.trained_for)
    task = (physics.restoration_task if job == "streaking" else physics.counting_task)(
        scope, card.architecture
    )
    network, inputs = task.network().eval(), task.batch(np.random.default_rng(0), 4)[0]
    network.load_state_dict(load_file(model.folder / WEIGHTS))
    assert infer(model, inputs, 64) == pytest.approx(
        network(torch.from_numpy(inputs)).detach().numpy(), rel=1e-3, abs=1e-3
    )
    assert card.command.startswith(f"felsight {job} train")


def test_the_shipped_models_fit_in_30_mb():
    assert {("streaking", "default"), ("streaking", "paper"), ("xpfs", "paper"), ("xpfs", "cell-2")} <= set(
        MODELS
    )
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) < 30e6


def test_a_model_of_a_later_format_is_refused():
    Path("later").mkdir()
    Path("later/card.json").write_text(
        json.dumps(load_model("xpfs", "paper").card.model_dump() | {"format_version": 2})
    )
    with pytest.raises(InputError, match="format_version"):
        load_model("xpfs", "later")
