"""The training loop and its output folder, on a task that takes no time."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from felsight import InputError, streaking
from felsight.learning.loop import train
from felsight.learning.model import SHIPPED, WEIGHTS, load_model
from felsight.learning.muon import Muon, orthogonal
from felsight.learning.recipe import Recipe

RECIPE = Recipe(steps=6, batch=4, learning_rate=1e-2, epochs=2)
QUICK = "streaking train --noise paper --architecture dense --optimiser adam --steps 1 --batch 2 --epochs 1"


class Sums:
    job, architecture = "xpfs", "sums"

    @property
    def trained_for(self):
        return {}

    def network(self):
        return nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1))

    def batch(self, rng, size):
        values = rng.random((size, 3), np.float32)
        return values, values.sum(axis=1, keepdims=True)

    def loss(self, output, values, sums):
        return ((output - sums) ** 2).mean()

    def validate(self, rng, predict):
        values, sums = self.batch(rng, 32)
        return {"loss": float(((predict(values) - sums) ** 2).mean())}


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


def test_muon_evens_out_singular_values():
    rows = torch.randn(20, 50, generator=torch.Generator().manual_seed(0))
    matrix = rows * torch.logspace(0, -1.5, 20)[:, None]
    assert torch.linalg.svdvals(orthogonal(matrix)).numpy() == pytest.approx(1, abs=0.35)


@pytest.mark.parametrize("shape", [(6, 3, 2, 2), (9, 4)])
def test_muon_takes_the_steps_of_its_definition_by_singular_values(shape):
    rng, rate, decay, momentum = np.random.default_rng(0), 0.02, 0.1, 0.95
    expected, velocity = rng.normal(size=shape), 0
    weight = nn.Parameter(torch.tensor(expected))
    optimiser = Muon([weight], torch.tensor(rate, dtype=torch.float64), decay)
    for gradient in rng.normal(size=(3, *shape)):
        weight.grad = torch.tensor(gradient)
        optimiser.step()
        velocity = momentum * velocity + gradient
        nesterov = (gradient + momentum * velocity).reshape(shape[0], -1)
        left, values, right = np.linalg.svd(nesterov / np.linalg.norm(nesterov), full_matrices=False)
        for _ in range(5):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        update = 0.2 * np.sqrt(max(nesterov.shape)) * (left * values) @ right
        expected = (1 - rate * decay) * expected - rate * update.reshape(shape)
    assert weight.detach().numpy() == pytest.approx(expected, abs=1e-9)


def test_the_plateau_schedule_falls_tenfold_after_more_than_three_idle_epochs():
    recipe = Recipe(steps=100, batch=2, learning_rate=1e-4, schedule="plateau")
    assert [recipe.rate(0, [3, 2, *[2] * idle]) for idle in (3, 4, 8)] == pytest.approx([1e-4, 1e-5, 1e-6])


def test_a_batch_that_overflows_leaves_the_weights_sound():
    class Overflowing(Sums):
        def loss(self, output, values, sums):
            self.steps = getattr(self, "steps", 0) + 1
            return super().loss(output, values, sums) * (np.inf if self.steps == 2 else 1)

    assert np.isfinite(train(Overflowing(), RECIPE, Path("mine"), "").scores["loss"])


def test_an_interrupted_training_ends_with_the_weights_of_an_unbroken_one():
    def interrupt(step, scores):
        if step == 4:
            raise KeyboardInterrupt

    train(Sums(), RECIPE, Path("unbroken"), "")
    with pytest.raises(KeyboardInterrupt):
        train(Sums(), RECIPE, Path("resumed"), "", report=interrupt)
    assert not Path("resumed").exists()
    with pytest.raises(InputError, match="other settings"):
        train(Sums(), RECIPE.model_copy(update={"seed": 1}), Path("resumed"), "")
    steps = []
    train(Sums(), RECIPE, Path("resumed"), "", report=lambda step, scores: steps.append(step))
    assert steps == [4, 5, 6]
    assert Path("resumed", WEIGHTS).read_bytes() == Path("unbroken", WEIGHTS).read_bytes()
    assert not Path("resumed.parts").exists()


def test_the_best_epoch_is_kept_where_the_recipe_says_so():
    unsteady = Recipe(steps=12, batch=2, learning_rate=0.5, schedule="constant", epochs=12, keep="best")
    card = train(Sums(), unsteady, Path("mine"), "")
    assert card.scores["loss"] == min(card.training["losses"]) < card.training["losses"][-1]


def test_the_snapshots_are_one_file_that_ends_with_the_last_weights():
    train(Sums(), RECIPE.model_copy(update={"epochs": 3, "snapshots": 2}), Path("mine"), "")
    assert files("mine") == ["card.json", "model.onnx", "snapshots.zip", WEIGHTS]
    model = load_model("xpfs", "mine")
    assert [one.name for one in model.snapshots] == ["mine/002", "mine/003"]
    assert [one.read(WEIGHTS) == model.read(WEIGHTS) for one in model.snapshots] == [False, True]
    Path("mine/snapshots.zip").write_bytes(Path("mine/snapshots.zip").read_bytes()[:-100])
    with pytest.raises(InputError, match=r"snapshots.zip is missing or damaged"):
        _ = model.snapshots


def test_a_new_model_replaces_the_old_ones_files_and_none_of_the_users():
    train(Sums(), RECIPE.model_copy(update={"snapshots": 2}), Path("mine"), "")
    users = ["notes.txt", "snapshots/001/notes.txt", "snapshots/favourite/model.onnx"]
    unpacked = [f"snapshots/{epoch}/{name}" for epoch in ("001", "002") for name in ("model.onnx", WEIGHTS)]
    for name in users + unpacked:
        Path("mine", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mine", name).write_text("mine")
    before = Path("mine", WEIGHTS).read_bytes()
    train(Sums(), RECIPE.model_copy(update={"seed": 1}), Path("mine"), "")
    assert files("mine") == sorted(["card.json", "model.onnx", WEIGHTS, *users])
    assert Path("mine", WEIGHTS).read_bytes() != before
    assert load_model("xpfs", "mine").snapshots == []


def test_a_users_own_parts_folder_is_left_alone():
    Path("mine.parts/model").mkdir(parents=True)
    for name in ("checkpoint.safetensors", "model/notes.txt"):
        Path("mine.parts", name).write_text("mine")
    train(Sums(), RECIPE, Path("mine"), "")
    assert files("mine.parts") == ["checkpoint.safetensors", "model/notes.txt"]
    assert sorted(path.name for path in Path().iterdir()) == ["mine", "mine.parts"]


def test_overwrite_replaces_a_model_but_not_the_one_that_training_starts_from(felsight):
    assert felsight(QUICK, "-o mine")["command"] == f"felsight {QUICK}"
    assert "--overwrite" in felsight.refusal(QUICK, "-o mine")
    assert "holds an input" in felsight.refusal(QUICK, "-o mine --start-from mine --overwrite")
    assert (
        felsight(QUICK, "-o mine --overwrite --seed 3")["seed"]
        == load_model("streaking", "mine").card.seed
        == 3
    )


def test_overwrite_leaves_a_folder_with_another_kind_of_card_and_a_file(felsight):
    Path("cards").mkdir()
    Path("cards/card.json").write_text('{"birthday": true}')
    Path("notes").write_text("mine")
    assert "no felsight model" in felsight.refusal(QUICK, "-o cards --overwrite")
    assert "is a file" in felsight.refusal(QUICK, "-o notes --overwrite")


def test_the_function_gives_the_learning_curve_and_draws_it():
    result = streaking.train(
        "mine", noise="paper", architecture="dense", optimiser="adam", steps=4, batch=2, epochs=2
    )
    assert result.table()["loss"].tolist() == load_model("streaking", "mine").card.training["losses"]
    assert result.plot().axes[0].lines[0].get_xdata().tolist() == [2, 4]


def test_the_shipped_models_fit_in_30_mb():
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) < 30e6


def test_a_model_of_a_later_format_is_refused():
    Path("later").mkdir()
    card = load_model("xpfs", "paper").card.model_dump() | {"format_version": 2}
    Path("later/card.json").write_text(json.dumps(card))
    with pytest.raises(InputError, match="format_version"):
        load_model("xpfs", "later")
