"""What a restoration model is for, as its card records it."""

from typing import Annotated, Literal

from pydantic import Field

from felsight.core.settings import Settings
from felsight.streaking.physics.instrument import PAPER, Instrument


class Scope(Settings):
    noise: Literal["physical", "paper"] = "physical"
    instrument: Instrument = PAPER
    regime: str = "0-5"
    neighbour_probability: Annotated[float, Field(ge=0, le=1)] = 0.5
    # Train on a fixed set of this many clean images, with equal shares of each number of peaks.
    stored_images: Annotated[int, Field(ge=0, le=10_000_000)] = 0
