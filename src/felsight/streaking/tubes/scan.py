"""A scan of a photoline in energy is kept as the peaks that it leaves in each tube."""

from dataclasses import dataclass

from felsight.core.arrays import Array, FloatArray, IntArray


@dataclass(frozen=True)
class PhotolineScan:
    """A scan has one row per peak. Values that were not recorded are NaN."""

    tube: IntArray
    energy_ev: FloatArray
    peak_sample: FloatArray
    # The photoline's area, an isotropic line's height, and the pulse energy.
    area: FloatArray
    auger: FloatArray
    monitor: FloatArray

    def __getitem__(self, rows: Array) -> "PhotolineScan":
        return PhotolineScan(*(column[rows] for column in vars(self).values()))
