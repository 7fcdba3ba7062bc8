"""An area detector's response to one photon."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from felsight.core.arrays import FloatArray
from felsight.core.settings import SettingsFile


class Detector(SettingsFile):
    """A detector file. "ADU" is whatever unit the frames are in."""

    adu_per_photon: Annotated[float, Field(gt=0)]
    noise_adu: Annotated[float, Field(ge=0)]
    pedestal_adu: float = 0.0
    cloud_sigmas_px: tuple[Annotated[float, Field(ge=0.02, le=2)], ...] = ()
    cloud_weights: tuple[Annotated[float, Field(ge=0)], ...] = ()
    gain_spread: Annotated[float, Field(ge=0, le=0.3)] = 0.0
    clipped: bool | None = None
    bin: Annotated[int, Field(ge=1, le=16)] = 1

    @model_validator(mode="after")
    def _one_weight_a_cloud(self) -> Self:
        if self.cloud_weights and len(self.cloud_weights) != len(self.cloud_sigmas_px):
            raise ValueError("cloud_weights needs one value for each of cloud_sigmas_px")
        if self.cloud_weights and sum(self.cloud_weights) == 0:
            raise ValueError("cloud_weights are all zero")
        return self

    @property
    def noise_photons(self) -> float:
        return self.noise_adu / self.adu_per_photon

    @property
    def cloud_shares(self) -> FloatArray:
        """The share of photons with each cloud width. Without weights the widths are equally likely."""
        weights = np.array(self.cloud_weights or [1.0] * len(self.cloud_sigmas_px))
        return weights / weights.sum()

    @property
    def mean_cloud_px(self) -> float:
        return float(self.cloud_shares @ self.cloud_sigmas_px)

    @property
    def cloud_spread_px(self) -> float:
        return float(np.sqrt(self.cloud_shares @ (np.array(self.cloud_sigmas_px) - self.mean_cloud_px) ** 2))


# The paper's table of detector values is not in its public text; these reproduce its published statistics.
PAPER = Detector(
    adu_per_photon=340,
    noise_adu=15,
    cloud_sigmas_px=(0.1, 0.25, 0.35, 0.45, 0.55, 0.6),
    cloud_weights=(0.25, 0.15, 0.1, 0.3, 0.15, 0.05),
    clipped=True,
    bin=3,
)
