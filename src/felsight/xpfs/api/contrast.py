"""xpfs.contrast, and the options that say in which regions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from felsight.core.arrays import Array, FloatArray
from felsight.core.calls import Group, command
from felsight.core.errors import InputError
from felsight.io.run import Image, Shots, open_run, read_image
from felsight.io.shot_axes import Wanted
from felsight.run.offline import analyse_in_memory
from felsight.run.options import Selection, Work
from felsight.run.result import Result
from felsight.run.workers import Workers
from felsight.xpfs.api.photons import CountingOptions, DetectorLike
from felsight.xpfs.counting.analysis import PhotonsPlan
from felsight.xpfs.visibility import q_rings
from felsight.xpfs.visibility.analysis import ContrastPlan, Estimator, Grouping
from felsight.xpfs.visibility.empty_cell import EmptyCellPlan
from felsight.xpfs.visibility.other_light import Background


@dataclass(frozen=True)
class RegionOptions(Group):
    # A label image, in which 0 is unused.
    regions: Image | None = None
    flatfield: Image | None = None
    # The centres of rings of equal scattering vector, and their half-width, in 1/Å. With `regions`, `q` holds
    # one value for each label.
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
    # Light without speckle at the elastic energy: its share of the photons, in all regions or in each; or a
    # run without the sample, and what its light must be multiplied by. The error of either is relative.
    background: float | Sequence[float] | None = None
    empty_cell: Shots | None = None
    empty_cell_scale: float = 1.0
    background_error: float = 0.0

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
        if len(self.centre) != 2:
            raise InputError("--centre takes a row and a column.")
        row, column = self.centre
        return q_rings.q_from_centre(shape, (row, column), self.distance_mm, pixel_um, self.energy_kev)

    def _labels(self, q: list[float], shape: tuple[int, ...], pixel_um: float | None) -> Array | None:
        wants_rings = self.dq or self.poni or self._has_own_geometry
        if self.regions is not None and not wants_rings:
            return read_image(self.regions, shape, "label image")
        if not (q or wants_rings):
            return None
        if self.regions is not None or not q or not self.dq:
            raise InputError("Rings need --q and --dq, and take the place of --regions.")
        return q_rings.ring_labels(self._q_map(shape, pixel_um), q, self.dq)

    def _given_background(self, regions: int) -> Background:
        shares = _numbers(self.background) or [0.0]
        if len(shares) not in (1, regions) or not all(0 <= share < 1 for share in shares):
            raise InputError(
                f"--background takes a share from 0 to under 1, or one for each of the {regions} regions."
            )
        return Background(tuple(shares), error=tuple(self.background_error * share for share in shares))

    def _empty_cell(self, shots: Shots, plan: ContrastPlan, shape: tuple[int, ...]) -> Background:
        run = open_run(shots, Wanted())
        if run.shape != shape:
            raise InputError(f"The empty cell's frames are {run.shape}, but the sample's are {shape}.")
        found = analyse_in_memory(EmptyCellPlan(plan), run, run, "elastic", Workers()).quantities["elastic"]
        assert found.errors is not None
        kbar = self.empty_cell_scale * found.data
        error = np.hypot(self.empty_cell_scale * found.errors, self.background_error * kbar)
        return Background(kbar=tuple(kbar.tolist()), error=tuple(error.tolist()))

    def _check(self) -> None:
        for option, value in (("--precision", self.precision), ("--empty-cell-scale", self.empty_cell_scale)):
            if not 0 < value < np.inf:
                raise InputError(f"{option} is {value:g}, and must be above 0.")
        if not 0 <= self.background_error <= 1:
            raise InputError("--background-error is relative, and must lie from 0 to 1.")
        if self.background is not None and self.empty_cell is not None:
            raise InputError("Give --background or --empty-cell, not both.")
        if self.empty_cell is None and self.empty_cell_scale != 1:
            raise InputError("--empty-cell-scale needs --empty-cell.")
        if self.background_error and self.background is None and self.empty_cell is None:
            raise InputError("--background-error needs --background or --empty-cell.")

    def plan(self, photons: PhotonsPlan, shape: tuple[int, ...]) -> ContrastPlan:
        self._check()
        q = _numbers(self.q)
        labels = self._labels(q, shape, self.pixel_um or getattr(photons.detector, "pixel_um", None))
        regions = 1 if labels is None else len(np.unique(labels[labels > 0]))
        if q and len(q) != regions:
            raise InputError(f"--q has {len(q)} values, but there are {regions} regions. Give one for each.")
        flatfield = None if self.flatfield is None else read_image(self.flatfield, shape, "flat field")
        plan = ContrastPlan(photons, labels, flatfield, tuple(q), precision=self.precision)
        if self.empty_cell is not None:
            return replace(plan, background=self._empty_cell(self.empty_cell, plan, shape))
        return replace(plan, background=self._given_background(regions))


def _numbers(given: float | Sequence[float] | None) -> list[float]:
    return [] if given is None else np.atleast_1d(given).astype(float).tolist()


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
    if group_step is not None and not 0 <= group_step < np.inf:
        raise InputError(f"--group-step is {group_step:g}, and must be 0 or more.")
    run = selection.open(frames, Wanted(), [group_by])
    plan = where.plan(counting.plan(detector, run.shape), run.shape)
    return work.analyse(
        replace(plan, estimator=estimator, grouping=Grouping(group_by, group_step)), run, "beta"
    )
