"""Fit each tube's time-to-energy law and transmission, from a photoline scanned in photon energy."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from felsight.core.arrays import BoolArray, FloatArray
from felsight.core.errors import InputError
from felsight.core.findings import Axis, Findings, Quantities, Quantity
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.physics.tube import Tube
from felsight.streaking.tubes.laws import FEWEST_ENERGIES, fit_law, has_enough
from felsight.streaking.tubes.scan import PhotolineScan
from felsight.streaking.tubes.transmission import Transmissions, fit_transmissions

_CURVE_POINTS = 50


@dataclass(frozen=True)
class TubeCalibration:
    instrument: Instrument
    # With its tubes numbered from 0.
    scan: PhotolineScan
    residual_ev: FloatArray
    used: BoolArray
    transmissions: Transmissions | None

    @property
    def rms_ev(self) -> float:
        return float(np.sqrt(np.mean(self.residual_ev[self.used] ** 2)))

    @property
    def borrowed(self) -> list[int]:
        return [number for number, tube in enumerate(self.instrument.tubes, 1) if tube.borrowed]

    def findings(self) -> Findings:
        tubes, window = self.instrument.tubes, self.instrument.energies_ev
        left_out = int((~self.used & ~np.isin(self.scan.tube + 1, self.borrowed)).sum())
        lines = [
            f"{len(tubes) - len(self.borrowed)} tubes fit {self.used.sum()} peaks "
            f"to {self.rms_ev:.2f} eV rms; {left_out} outlying or missing peaks were left out.",
            f"The energy window is {window[0]:g} to {window[-1]:g} eV, on the scan's scale. "
            "Check it in the file.",
        ]
        if self.borrowed:
            lines.append(
                f"Too dark to calibrate: detector {', '.join(map(str, self.borrowed))}. "
                "Each borrows the ring's middle law, and is left out of any run in which it is not dark."
            )
        if self.transmissions and self.transmissions.other_peak_deg is not None:
            lines.append(
                "The scan's emission does not follow polarisation_deg and beta2, so the transmissions "
                f"rest on its own pattern, which peaks at {self.transmissions.other_peak_deg:.0f}°."
            )
        summary = {
            "rms_ev": self.rms_ev,
            "peaks": int(self.used.sum()),
            "left_out": left_out,
            "borrowed": self.borrowed,
            "tubes": [tube.model_dump(include={"c", "e0", "t0"}) for tube in tubes],
        }
        return Findings(
            self._quantities(), summary, lines, {"instrument": self.instrument.model_dump(mode="json")}
        )

    def _quantities(self) -> Quantities:
        scan, tubes, detectors = self.scan, self.instrument.tubes, self.instrument.detector_axis
        peaks = (Axis("peak", np.arange(len(scan.tube))),)
        fitted_ev = scan.energy_ev[self.used]
        energies = np.linspace(fitted_ev.min(), fitted_ev.max(), _CURVE_POINTS)
        curves = detectors, Axis("energy", energies, "eV")

        def of_tubes(key: str, title: str, units: str = "") -> Quantity:
            return Quantity(np.array([getattr(tube, key) for tube in tubes]), title, units, (detectors,))

        transmission = [tube.transmission_at(energies) for tube in tubes]
        return {
            "c": of_tubes("c", "Of the law E = e0 + c / (t − t0)²", "eV samples^2"),
            "e0": of_tubes("e0", "The energy at which electrons no longer arrive", "eV"),
            "t0": of_tubes("t0", "The time of the X-ray pulse", "samples"),
            "borrowed": of_tubes("borrowed", "Whether the law is another tube's"),
            "flight_time": Quantity(
                np.array([tube.sample(energies) for tube in tubes]), "The law", "samples", curves
            ),
            "transmission": Quantity(np.array(transmission), "Relative to the median tube", axes=curves),
            "peak_detector": Quantity(scan.tube + 1, "Each peak's detector", axes=peaks),
            "peak_energy": Quantity(scan.energy_ev, "The scan's energy", "eV", peaks),
            "peak_sample": Quantity(scan.peak_sample, "The peak's position", "samples", peaks),
            "peak_residual": Quantity(self.residual_ev, "The law's energy less the scan's", "eV", peaks),
            "peak_used": Quantity(self.used, "Whether the law was fitted to it", axes=peaks),
        }


def _middle_law(laws: list[Tube], energy_ev: float) -> Tube:
    """Return the whole law of the tube with the median flight time.

    The medians of its constants would be no law at all, as their errors go together.
    """
    order = np.argsort([tube.sample(np.array(energy_ev)) for tube in laws])
    return laws[order[len(laws) // 2]]


def calibrate(scan: PhotolineScan, instrument: Instrument) -> TubeCalibration:
    """Fill in the instrument's tubes. The scan's tube numbers, in order, are its detectors."""
    numbers, places = np.unique(scan.tube, return_inverse=True)
    if len(numbers) != len(instrument.angles_deg):
        raise InputError(
            f"The scan has {len(numbers)} tubes ({', '.join(map(str, numbers))}), but the instrument has "
            f"{len(instrument.angles_deg)}. Give every tube, or describe your ring with --instrument."
        )
    scan, laws = replace(scan, tube=places), {}
    used, residual = np.zeros(len(places), bool), np.full(len(places), np.nan)
    has_peak = np.isfinite(scan.energy_ev) & np.isfinite(scan.peak_sample) & (scan.peak_sample > 0)
    for tube, number in enumerate(numbers):
        rows = has_peak & (scan.tube == tube)
        samples, energies = scan.peak_sample[rows], scan.energy_ev[rows]
        if law := fit_law(samples, energies):
            laws[tube], used[rows] = law.tube, law.used
            residual[rows] = law.tube.energy_ev(samples) - energies
        elif has_enough(samples, energies):
            raise InputError(
                f"The peaks of tube {number} follow no time-of-flight law. "
                "Check that they are all one photoline."
            )
    if len(laws) < len(numbers) / 2:
        raise InputError(
            f"{len(numbers) - len(laws)} of the {len(numbers)} tubes have peaks at fewer than "
            f"{FEWEST_ENERGIES} energies, too few to fit and check a law."
        )
    middle = _middle_law(list(laws.values()), float(np.median(scan.energy_ev[used])))
    # A tube at a node has no photoline, but its Auger line still gives its level.
    measured = replace(scan, area=np.where(used, scan.area, np.nan))
    in_range = (scan.energy_ev >= scan.energy_ev[used].min()) & (scan.energy_ev <= scan.energy_ev[used].max())
    transmissions = fit_transmissions(measured[in_range], instrument)
    tubes = []
    for tube in range(len(numbers)):
        keys = laws.get(tube, middle).model_dump(include={"c", "e0", "t0"})
        if tube not in laws:
            keys["borrowed"] = True
        if transmissions:
            keys["transmission_ev"] = transmissions.energies_ev.round(3).tolist()
            keys["transmission"] = transmissions.curves[tube].round(5).tolist()
        tubes.append(Tube(**keys))
    found: dict[str, Any] = {"tubes": tuple(tubes)}
    if "energy_start_ev" not in instrument.model_fields_set:
        found["energy_start_ev"] = float(np.ceil(np.nanmin(scan.energy_ev)))
    return TubeCalibration(instrument.model_copy(update=found), scan, residual, used, transmissions)
