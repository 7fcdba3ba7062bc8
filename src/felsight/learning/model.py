"""A model is a folder: an ONNX graph, safetensors weights and a JSON card. Nothing is unpickled."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from felsight.core.errors import InputError
from felsight.core.settings import Settings

SHIPPED = Path(__file__).parents[1] / "models"
GRAPH, WEIGHTS, CARD = "model.onnx", "weights.safetensors", "card.json"
Job = Literal["streaking", "xpfs"]


class Card(Settings):
    """What a model is, what it was trained for, how, and how well it did."""

    format_version: Literal[1] = 1
    job: Job
    architecture: str
    trained_for: dict[str, Any]
    command: str
    seed: int
    training: dict[str, Any]
    scores: dict[str, float]


@dataclass(frozen=True)
class Model:
    name: str
    folder: Path
    card: Card

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256((self.folder / GRAPH).read_bytes()).hexdigest()

    @property
    def snapshots(self) -> list["Model"]:
        """The ensemble saved along the way by its training, if any."""
        folders = sorted(self.folder.glob("snapshots/*"))
        return [Model(f"{self.name}/{folder.name}", folder, self.card) for folder in folders]


def load_model(job: Job, name: str | Path, baselines: tuple[str, ...] = ()) -> Model:
    """The shipped model of that name, or the model in that folder. `baselines` only join the error's list."""
    shipped = sorted(folder.name for folder in (SHIPPED / job).glob("*"))
    folder = SHIPPED / job / name if name in shipped else Path(name)
    if not (folder / CARD).is_file():
        names = ", ".join([*shipped, *baselines])
        raise InputError(
            f"Unknown model {name}. Choose from {names}, or a folder made by `felsight {job} train`."
        )
    try:
        values = json.loads((folder / CARD).read_bytes())
    except ValueError as error:
        raise InputError(f"{folder / CARD} is not valid JSON: {error}.") from None
    card = Card.checked(values, str(folder / CARD))
    if card.job != job:
        raise InputError(f"{name} is a model for {card.job}, not for {job}.")
    if not (folder / GRAPH).is_file():
        raise InputError(f"The model {name} has no {GRAPH}. Copy the whole folder.")
    return Model(str(name), folder.resolve(), card)
