"""The ring of time-of-flight tubes, its energy window and its streaking laser."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from felsight.core.arrays import FloatArray
from felsight.core.findings import Axis
from felsight.streaking.physics.tube import RawData


class Instrument(RawData):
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

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.tubes and len(self.tubes) != len(self.angles_deg):
            raise ValueError(
                f"there are {len(self.angles_deg)} angles but {len(self.tubes)} calibrated tubes"
            )
        return self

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

    def geometry(self) -> "Instrument":
        """The ring's shape alone, without the energies and calibration of any one experiment."""
        return Instrument(angles_deg=self.angles_deg, energy_bins=self.energy_bins)

    @property
    def energy_axis(self) -> Axis:
        """In eV only if the window was given: the default one is a placeholder."""
        if "energy_start_ev" in self.model_fields_set:
            return Axis("energy", self.energies_ev, "eV")
        return Axis("energy", np.arange(self.energy_bins), "bin")

    @property
    def detector_axis(self) -> Axis:
        return Axis("detector", np.arange(1, len(self.angles_deg) + 1))

    @property
    def usual_largest_kick_ev(self) -> float:
        """Past this, so much of a streak leaves the window that its kick is poorly known."""
        return 0.6 * self.energy_bins * self.energy_step_ev

    @property
    def period_fs(self) -> float:
        return self.wavelength_um / 0.299792458

    @property
    def is_even(self) -> bool:
        """Whether the tubes are equally spaced, to within a degree."""
        steps = np.abs((np.diff(self.angles_deg, append=self.angles_deg[0]) + 180) % 360 - 180)
        return bool(np.abs(steps - 360 / len(steps)).max() < 1)


PAPER = Instrument()
