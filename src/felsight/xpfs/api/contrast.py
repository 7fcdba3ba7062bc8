"""xpfs.contrast, and the options that say in which regions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.calls import Group, command
from felsight.core.errors import InputError
from felsight.io.layout import Wanted
from felsight.io.run import Image, Shots, read_image
from felsight.run.options import Selection, Work
from felsight.run.result import Result
from felsight.xpfs.api.photons import CountingOptions, DetectorLike
from felsight.xpfs.counting.analysis import PhotonsPlan
from felsight.xpfs.visibility import q_rings
from felsight.xpfs.visibility.analysis import ContrastPlan, Estimator, Grouping


@dataclass(frozen=True)
class RegionOptions(Group):
    # A label image, in which 0 is unused.
    regions: Image | None = None
    flatfield: Image | None = None
    # The centres of rings of equal scattering vector, and their half-width, in 1/Å.
    q: float | Sequence[float] | None = None
    dq: float | None = None
    # The geometry: a pyFAI file, or the next four. The centre is (row, column) in pixels, from 0.
    poni: str | Path | None = None
    centre: Sequence[float] | None = None
    distance_mm: float | None = None
    pixel_um: float | None = None
    energy_kev: float | None = None
    # The summary says how many frames this error of β needs.
    precision: float = 0.02

    @property
    def _has_own_geometry(self) -> bool:
        return any(
            value is not None for value in (self.centre, self.distance_mm, self.pixel_um, self.energy_kev)
        )

    def _q_map(self, shape: tuple[int, ...], pixel_um: float | None) -> FloatArray:
        if self.poni and not self._has_own_geometry:
            return q_rings.q_from_poni(Path(self.poni), shape)
        if self.poni or self.centre is None or not (self.distance_mm and pixel_um and self.energy_kev):
            raise InputError(
                "Rings need either --poni, or all of --centre, --distance-mm, --pixel-um and --energy-kev."
            )
        row, column = self.centre
        return q_rings.q_from_centre(shape, (row, column), self.distance_mm, pixel_um, self.energy_kev)

    def plan(self, photons: PhotonsPlan, shape: tuple[int, ...]) -> ContrastPlan:
        labels = None if self.regions is None else read_image(self.regions, shape, "label image")
        centres = [] if self.q is None else np.atleast_1d(self.q).astype(float).tolist()
        if centres or self.dq or self.poni or self._has_own_geometry:
            if labels is not None or not centres or not self.dq:
                raise InputError("Rings need --q and --dq, and take the place of --regions.")
            pixel_um = self.pixel_um or getattr(photons.detector, "pixel_um", None)
            labels = q_rings.ring_labels(self._q_map(shape, pixel_um), centres, self.dq)
        flatfield = None if self.flatfield is None else read_image(self.flatfield, shape, "flat field")
        return ContrastPlan(photons, labels, flatfield, tuple(centres), precision=self.precision)


@command("xpfs contrast")
def contrast(
    frames: Shots,
    detector: DetectorLike = None,
    *,
    estimator: Estimator = "corrected",
    group_by: str | None = None,
    group_step: float | None = None,
    counting: CountingOptions,
    where: RegionOptions,
    selection: Selection,
    work: Work,
) -> Result:
    """β = 1/M and C = √β, for the whole frame, each region of a label image, or each q ring."""
    if group_step and not group_by:
        raise InputError("--group-step needs --group-by.")
    run = selection.open(frames, Wanted(), [group_by])
    plan = where.plan(counting.plan(detector, run.shape), run.shape)
    return work.analyse(
        replace(plan, estimator=estimator, grouping=Grouping(group_by, group_step)), run, "beta"
    )
