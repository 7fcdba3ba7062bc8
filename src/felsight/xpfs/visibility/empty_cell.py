"""Measure the light that reaches each region with no sample, from a run of its own."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from felsight.core.analysis import Processed
from felsight.core.batch import Batch, Skips
from felsight.core.findings import Findings, Quantities, Quantity
from felsight.xpfs.visibility.analysis import Contrast, ContrastPlan
from felsight.xpfs.visibility.pair_sums import ContrastSums
from felsight.xpfs.visibility.tables import Tables


@dataclass(frozen=True)
class EmptyCellPlan:
    contrast: ContrastPlan

    def first_shots_wanted(self, shape: tuple[int, ...]) -> int:
        return self.contrast.first_shots_wanted(shape)

    def prepare(self, first: Batch) -> "EmptyCell":
        return EmptyCell(self.contrast.prepare(first))


@dataclass(frozen=True)
class EmptyCell:
    contrast: Contrast
    # An empty cell may well scatter next to nothing.
    saw_signal: bool = True

    @property
    def block(self) -> int:
        return self.contrast.block

    @property
    def settings(self) -> dict[str, Any]:
        return self.contrast.settings

    def process(self, batch: Batch) -> Processed[ContrastSums]:
        return self.contrast.process(batch)

    def examples(self, first: Batch) -> Quantities:
        return {}

    def finish(self, sums: ContrastSums, skipped: Skips) -> Findings:
        contrast, sensor = self.contrast, self.contrast.sensor(sums)
        tables = Tables.of(sums, contrast.regions, contrast.rough)
        cells = (tables.total.frames * tables.regions.cells).clip(1)
        kbar = tables.total.photons / cells
        # The cell's own fluorescence is in the sample's run too, where it is measured.
        rate = sum(line.rate for line in sensor.lines) if sensor else 0
        fluorescence = rate * contrast.cell_px**2 * sums.all_photons / tables.total.frames
        errors = np.sqrt(tables.total.photons) / cells
        title = "Elastic photons per cell and frame"
        return Findings({"elastic": Quantity((kbar - fluorescence).clip(0), title, "photons", errors=errors)})
