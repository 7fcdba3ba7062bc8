"""A scope says what a restoration model is for, as its card records it."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from felsight.core.settings import Settings
from felsight.streaking.physics.failures import REGIMES
from felsight.streaking.physics.instrument import PAPER, Instrument

# Ours for counted electrons, ours for the paper's protocol, and then the paper's own.
ANY_RING, PAPER_RING = OUR_ARCHITECTURES = "any-ring", "ring-2"
ARCHITECTURES = (
    *OUR_ARCHITECTURES, "cae-32", "cae-64", "cae-128", "cae-256", "cae-512", "cae-1024",
    "ccnn", "padded-1", "padded-2", "dense", "unet",
)  # fmt: skip
USUAL_REGIME = "0-5"


class RestorerScope(Settings):
    noise: Literal["physical", "paper"] = "physical"
    # The one ring that the model knows. For a model that knows any, the ring to assume where none is given.
    instrument: Instrument = PAPER
    any_ring: bool = False
    regime: str = USUAL_REGIME
    neighbour_probability: Annotated[float, Field(ge=0, le=1)] = 0.5
    # Train on a fixed set of this many clean images, with equal shares of each number of peaks.
    stored_images: Annotated[int, Field(ge=0, le=10_000_000)] = 0

    @field_validator("regime")
    @classmethod
    def _is_known(cls, regime: str) -> str:
        if regime not in REGIMES:
            raise ValueError(f"choose from {', '.join(REGIMES)}")
        return regime
