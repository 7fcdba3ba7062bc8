"""The options that say how `dynamics` and `correlate` fit a decay."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from felsight.core.calls import Group
from felsight.core.errors import InputError
from felsight.xpfs.relaxation.laws import PARAMETERS, Decay
from felsight.xpfs.relaxation.request import FitRequest


def names_in(names: str | Sequence[str] | None) -> tuple[str, ...]:
    """From a list, or from one text with commas."""
    listed = names.split(",") if isinstance(names, str) else names or ()
    return tuple(name.strip() for name in listed if name.strip())


@dataclass(frozen=True)
class FitOptions(Group):
    decay: Decay = "stretched"
    # Parameters to hold. The rest are fitted.
    stretch: float | None = None
    plateau: float | None = None
    beta0: float | None = None
    beta1: float | None = None
    beta2: float | None = None
    overlap: float | None = None
    baseline: float | None = None
    # The names of parameters that have one value in all regions.
    share: str | Sequence[str] | None = None
    # Times to leave out of the fit, and the shortest and longest to fit, in the result's unit.
    leave_out: float | Sequence[float] | None = None
    fit_range: Sequence[float] | None = None

    def request(self) -> FitRequest:
        given = {
            name: float(value)
            for name, value in vars(self).items()
            if name in PARAMETERS and value is not None
        }
        leave_out = (
            () if self.leave_out is None else tuple(np.atleast_1d(self.leave_out).astype(float).tolist())
        )
        if self.fit_range is not None and np.shape(self.fit_range) != (2,):
            raise InputError("--fit-range takes two times: the shortest and the longest.")
        shortest, longest = (0.0, np.inf) if self.fit_range is None else self.fit_range
        return FitRequest(
            self.decay, given, tuple(dict.fromkeys(names_in(self.share))), leave_out, (shortest, longest)
        )
