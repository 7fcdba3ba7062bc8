"""The `restore` analysis: denoise each shot and rebuild its failed tubes."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from felsight.core.analysis import Processed, Sums
from felsight.core.arrays import FloatArray
from felsight.core.batch import Batch
from felsight.core.errors import InputError, NoSignal
from felsight.core.result import Quantity, Result
from felsight.streaking.physics.instrument import PAPER, Instrument
from felsight.streaking.physics.orientation import fit_dipole
from felsight.streaking.restoration.restorer import Restorer
from felsight.streaking.simulation.variety import POLARISATION_TOLERANCE_DEG
from felsight.streaking.tubes import health
from felsight.streaking.tubes.intake import FEWEST_ELECTRONS, Ring, Shots, check_named, too_sparse
from felsight.streaking.tubes.signal import has_signal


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


def _follows_paper(values: FloatArray) -> bool:
    return bool(
        values.min() >= 0 and values.max() <= 1 and (values > 0.7).mean() > 0.06 and values.mean() > 0.12
    )


def check_protocol(shots: Shots) -> None:
    """Without the protocol's saturated pixels, the paper's models answer with a blank picture."""
    lit = has_signal(shots.images, shots.failed)
    pixels = [image[:, ~failed] for image, failed in zip(shots.images[lit], shots.failed[lit], strict=True)]
    shares = [(values > values.min() + 0.7 * np.ptp(values)).mean() for values in pixels]
    if shares and np.median(shares) < 0.04:
        raise InputError(
            "These shots lack the saturated pixels of the paper's noise protocol, "
            "which is all that this model knows. Use --model default."
        )


def _few_electrons(image: FloatArray) -> float:
    """Their number, where most pixels are empty and the rest so alike that each holds about one."""
    filled = image[image != 0]
    if len(filled) > 0.05 * image.size or filled.min() < 0 or filled.std() > 0.6 * filled.mean():
        return np.inf
    return float(filled.sum() / np.median(filled))


def check_counts(shots: Shots) -> None:
    """Refuse shots that are not counted electrons on a baseline of zero, or that hold too few."""
    pixels = [image[:, ~failed].ravel() for image, failed in zip(shots.images, shots.failed, strict=True)]
    lit = has_signal(shots.images, shots.failed)
    if not (
        pixels := [
            values
            for values, signal in zip(pixels, lit, strict=True)
            if np.ptp(values) and (signal or not lit.any())
        ]
    ):
        return
    if np.median([_follows_paper(values) for values in pixels]):
        raise InputError(
            "These shots are scaled from 0 to 1 with saturated pixels, "
            "as in the paper's protocol. Use --model paper."
        )
    floor, spread, mean = np.median(
        [(np.quantile(values, 0.25), values.std(), values.mean()) for values in pixels], axis=0
    )
    if floor > 0.6 * mean > 0.3 * spread or mean < -0.25 * spread:
        raise (InputError if lit.any() else NoSignal)(
            f"The shots lie on a baseline near {floor:.3g}, or point downward. "
            "Give electron signal as positive values on a baseline of zero, or give the raw traces."
        )
    electrons = [_few_electrons(image) for image in shots.images if image.any()]
    if len(electrons) >= 8 and np.quantile(electrons, 0.95, method="lower") < FEWEST_ELECTRONS:
        raise too_sparse(float(np.median(electrons)))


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
        ring = Ring.prepare(instrument, self.failed, most, finding, first, self.monitor)
        if restorer.scope:
            shots = ring.shots(first)
            _check_orientation(shots, restorer, instrument)
            (check_protocol if restorer.follows_paper else check_counts)(shots)
        return Restoration(ring, restorer)


@dataclass(frozen=True)
class Restoration:
    ring: Ring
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

    def finish(self, sums: Sums) -> Result:
        found = self.ring.findings(sums)
        return Result(
            found.quantities,
            found.summary | self.restorer.settings,
            [f"Restored with the model {self.restorer.name}.", *found.lines],
        )
