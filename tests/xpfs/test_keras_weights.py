from pathlib import Path

from felsight.learning.model import load_model
from felsight.xpfs import keras_weights
from felsight.xpfs.counting.networks import CountingUNet


def test_converting_again_replaces_the_model_and_keeps_a_users_file(monkeypatch):
    monkeypatch.setattr(keras_weights, "load_keras", lambda path: CountingUNet().eval())
    keras_weights.convert_keras(Path("first.npz"), Path("model"))
    Path("model/notes.txt").write_text("mine")
    keras_weights.convert_keras(Path("second.npz"), Path("model"))
    assert load_model("xpfs", "model").card.command == "converted from second.npz"
    assert Path("model/notes.txt").read_text() == "mine"
    assert [path.name for path in Path().iterdir()] == ["model"]
