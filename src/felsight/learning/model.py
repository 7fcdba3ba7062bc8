"""A model is a folder: an ONNX graph, safetensors weights and a JSON card. Nothing is unpickled."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from safetensors import SafetensorError
from safetensors.numpy import load_file

from felsight.core.arrays import FloatArray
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
    card: Card = field(compare=False)
    sha256: str = field(init=False)

    def __post_init__(self) -> None:
        # Some networks run from the graph and others from the weights, so the hash covers both.
        with self.reading():
            stored = (self.folder / GRAPH).read_bytes() + (self.folder / WEIGHTS).read_bytes()
        object.__setattr__(self, "sha256", hashlib.sha256(stored).hexdigest())

    def weights(self) -> dict[str, FloatArray]:
        return load_file(self.folder / WEIGHTS)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Name the file, if the block finds its weights missing or not those of the architecture."""
        try:
            yield
        except (OSError, SafetensorError, LookupError, ValueError, RuntimeError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"{self.folder / WEIGHTS} is missing or damaged ({reason}). Copy or train the model again."
            ) from None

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
