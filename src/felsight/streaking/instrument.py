"""The ring of time-of-flight tubes, its energy window and its streaking laser."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, field_validator

from felsight.core.arrays import FloatArray
from felsight.core.settings import SettingsFile


class Instrument(SettingsFile):
    """An instrument file. Keys left out take the paper's values."""

    angles_deg: Annotated[tuple[float, ...], Field(min_length=8, max_length=32)] = tuple(
        22.5 * tube for tube in range(16)
    )
    polarisation_deg: float = 90.0
    beta2: Annotated[float, Field(ge=-1, le=2)] = 2.0
    ellipticity: Annotated[float, Field(gt=0, le=1)] = 0.73
    tilt_deg: float = 67.5
    field: Literal["paper", "projection"] = "paper"
    rotation: Literal["increasing", "decreasing"] | None = None
    wavelength_um: Annotated[float, Field(gt=0)] = 10.6
    energy_start_ev: float = 0.0
    energy_step_ev: Annotated[float, Field(gt=0)] = 1.0
    energy_bins: Annotated[int, Field(ge=16, le=512)] = 60

    @field_validator("angles_deg")
    @classmethod
    def _go_once_round(cls, angles: tuple[float, ...]) -> tuple[float, ...]:
        steps = np.diff(angles, append=angles[0]) % 360
        if steps.min() == 0 or not np.isclose(min(steps.sum(), (360 - steps).sum()), 360):
            raise ValueError("list each tube once, in order round the ring")
        if np.ptp(angles) < 7:
            raise ValueError("these look like radians; give the angles in degrees")
        return angles

    @property
    def shape(self) -> tuple[int, int]:
        """Of one shot: (energy, detector)."""
        return self.energy_bins, len(self.angles_deg)

    @property
    def angles_rad(self) -> FloatArray:
        return np.radians(self.angles_deg)

    @property
    def energies_ev(self) -> FloatArray:
        return self.energy_start_ev + self.energy_step_ev * np.arange(self.energy_bins, dtype=float)

    @property
    def is_even(self) -> bool:
        """Whether the tubes are equally spaced, to within a degree."""
        steps = np.abs((np.diff(self.angles_deg, append=self.angles_deg[0]) + 180) % 360 - 180)
        return bool(np.abs(steps - 360 / len(steps)).max() < 1)


PAPER = Instrument()
