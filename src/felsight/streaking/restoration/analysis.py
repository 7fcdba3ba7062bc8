"""The `restore` analysis: denoise each shot and rebuild its failed tubes."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from felsight.core.analysis import Processed, Sums
from felsight.core.batch import Batch
from felsight.core.errors import InputError
from felsight.core.findings import Findings, Quantities, Quantity
from felsight.streaking.physics.instrument import PAPER, Instrument
from felsight.streaking.physics.orientation import fit_dipole
from felsight.streaking.restoration.restorer import Restorer
from felsight.streaking.simulation.variety import POLARISATION_TOLERANCE_DEG
from felsight.streaking.tubes import health
from felsight.streaking.tubes.intake import ShotIntake, Shots, check_named
from felsight.streaking.tubes.suitability import check_counts, check_protocol


def _check_orientation(shots: Shots, restorer: Restorer, instrument: Instrument) -> None:
    """A model that does not turn the ring knows one direction of emission only."""
    assert restorer.scope
    own = restorer.scope.instrument
    if (own.is_even and not restorer.follows_paper) or len(shots.images) < 16:
        return
    angles = own.angles_rad if restorer.follows_paper else instrument.angles_rad
    _, along, across = fits = fit_dipole(shots.images.sum(axis=1), ~shots.failed, angles).T
    if np.hypot(along.mean(), across.mean()) < 5 * fits[1:].std(axis=1).max() / np.sqrt(len(along)):
        return
    peak = np.degrees(np.arctan2(across.mean(), along.mean())) / 2 % 180
    trained = own.polarisation_deg + 90 * (own.beta2 < 0)
    if abs((peak - trained + 90) % 180 - 90) > POLARISATION_TOLERANCE_DEG:
        remedy = (
            "Use --model default"
            if restorer.follows_paper
            else "Set polarisation_deg and run `felsight streaking train` again"
        )
        raise InputError(
            f"The emission peaks at {peak:.0f}°, "
            f"and the model {restorer.name} is for {trained % 180:.0f}°. {remedy}."
        )


@dataclass(frozen=True)
class RestorePlan:
    restorer: Restorer
    instrument: Instrument | None = None
    failed: tuple[int, ...] = ()
    find_failed: bool = True
    monitor: str = "monitor"

    def __post_init__(self) -> None:
        tubes = len(self.ring.angles_deg)
        self.restorer.check_ring(self.ring)
        check_named(self.failed, tubes, self.restorer.most_failed(tubes))

    @property
    def ring(self) -> Instrument:
        """The instrument given, or else the one that the model was trained for."""
        scope = self.restorer.scope
        return self.instrument or (scope.instrument.geometry() if scope else PAPER)

    def lead_shots(self, shape: tuple[int, ...]) -> int:
        return health.BLOCK

    def prepare(self, first: Batch) -> "Restoration":
        restorer, instrument = self.restorer, self.ring
        finding = "named" if not self.find_failed else "zeros" if restorer.follows_paper else "judged"
        most = restorer.most_failed(len(instrument.angles_deg))
        ring = ShotIntake.prepare(instrument, self.failed, most, finding, first, self.monitor)
        if restorer.scope:
            shots = ring.shots(first)
            _check_orientation(shots, restorer, instrument)
            (check_protocol if restorer.follows_paper else check_counts)(shots)
        return Restoration(ring, restorer)


@dataclass(frozen=True)
class Restoration:
    ring: ShotIntake
    restorer: Restorer
    block: ClassVar[int] = health.BLOCK

    @property
    def saw_signal(self) -> bool:
        return self.ring.saw_signal

    @property
    def settings(self) -> dict[str, Any]:
        return self.ring.settings | self.restorer.settings

    def process(self, batch: Batch) -> Processed:
        shots, instrument = self.ring.shots(batch), self.ring.instrument
        if not len(shots.batch):
            return Processed(shots.batch, {}, {})
        sums, per_shot = self.ring.account(shots)
        restored, errors = self.restorer(shots.images, shots.failed)
        title = "Restored, from 0 to 1" if self.restorer.follows_paper else "Restored, in the input's units"
        per_shot["restored"] = Quantity(
            restored, title, "", (instrument.energy_axis, instrument.detector_axis), errors
        )
        return Processed(shots.batch, sums, per_shot)

    def examples(self, first: Batch) -> Quantities:
        return self.ring.examples(first[: self.block])

    def finish(self, sums: Sums) -> Findings:
        found = self.ring.findings(sums)
        return Findings(
            found.quantities,
            found.summary | self.restorer.settings,
            [f"Restored with the model {self.restorer.name}.", *found.lines],
        )
