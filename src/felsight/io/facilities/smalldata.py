"""Read what LCLS's smalldata_tools record of a detector: its masks, its ROIs, and the events that lack it.

A dataset /<detector>/<function>_<...> has its settings in /UserDataCfg/<detector>/<function>__<...>.
"""

import re
from dataclasses import dataclass

import h5py
import numpy as np

from felsight.core.arrays import Array, BoolArray
from felsight.io.formats.hdf5_array import read_whole
from felsight.io.formats.hdf5_file import holds_numbers, read
from felsight.io.masks import ZERO_IS_BAD, ZERO_IS_GOOD, Mask

UNRECORDED = "that the detector did not record"
# The calibration's mask, and the one that adds the user's own to it.
_DETECTOR_MASKS = ("mask", "cmask")
# An ROI's names, unless the user chose another.
_ROI_NAME = re.compile(r"ROI|full")


@dataclass(frozen=True)
class Product:
    """A Product is a dataset that a chain of functions made of a detector's frames."""

    settings: h5py.Group
    # The dataset's name in the detector's group, less the prefix of a list.
    chain: str

    @classmethod
    def of(cls, file: h5py.File, name: str) -> "Product | None":
        detector, _, rest = name.strip("/").partition("/")
        settings = file.get(f"UserDataCfg/{detector}")
        if not rest or not isinstance(settings, h5py.Group):
            return None
        return cls(settings, re.sub(r"^(var|ragged)_", "", rest))

    @property
    def function(self) -> str:
        """Return the chain's first function. Of "ROI" and "ROI_1", "ROI_1_area" comes from the longer."""
        named = {key.partition("__")[0] for key in self.settings if "__" in key}
        fitting = [name for name in named if self.chain.startswith(f"{name}_")]
        return max(fitting, key=len, default="")

    def _setting(self, key: str) -> h5py.Dataset | None:
        found = self.settings.get(f"{self.function}__{self.function}_{key}")
        return found if holds_numbers(found) else None

    def _cut_to_roi(self, whole: Array) -> Array:
        bound = self._setting("bound")
        if bound is None:
            return whole
        limits = np.reshape(read(bound), (-1, 2)).astype(int)
        if whole.ndim > len(limits) > 1:
            whole = np.squeeze(whole)
        return whole[tuple(slice(min(pair), max(pair)) for pair in limits[: whole.ndim])]

    def masks(self) -> dict[Mask, BoolArray]:
        """Return each mask's bad pixels, with the function's own mask first."""
        found = {}
        own = self._setting("mask")
        if own is not None:
            is_roi = (
                self._setting("bound") is not None
                or self.chain == f"{self.function}_area"
                or _ROI_NAME.match(self.function)
            )
            # An ROI keeps its mask as numpy.ma wants it. Other functions keep what the user gave them.
            mask = Mask(own.name, ZERO_IS_GOOD if is_roi else ZERO_IS_BAD)
            found[mask] = mask.polarity.bad(read(own))
        for dataset in filter(holds_numbers, map(self.settings.get, _DETECTOR_MASKS)):
            found[Mask(dataset.name, ZERO_IS_BAD)] = self._cut_to_roi(ZERO_IS_BAD.bad(read(dataset)))
        # An assembled image has a mask of its own, which also covers the gaps between the panels.
        assembled = self.settings.get(f"{self.function}__image_mask_img")
        if self.chain.endswith("_img") and holds_numbers(assembled):
            found = {Mask(assembled.name, ZERO_IS_GOOD): ZERO_IS_GOOD.bad(read(assembled))}
        return {mask: bad for mask, bad in found.items() if bad.ndim > 1}


def events_without_detector(file: h5py.File, name: str, shots: int) -> BoolArray:
    """Return the shots whose /damage/<detector> is 0. Their frames may be zeros; their lists are empty."""
    flags = f"/damage/{name.split('/')[1]}"
    if "damage" in file and holds_numbers(file.get(flags)) and file[flags].shape == (shots,):
        lacking = read_whole(file, flags) <= 0
        # The flag is 0 throughout for a detector whose name the writer did not recognise.
        if not lacking.all():
            return lacking
    return np.zeros(shots, bool)
