"""List what the run can show of its instrument, as numbers that a fit can vary."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from felsight.core.arrays import FloatArray, IntArray
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.retrieval.fit.optics import MOST_BACKGROUND_GAIN

# Numbers by the name of their unknown.
Values = dict[str, FloatArray]
_FLATTEST_ELLIPSE = 0.2


@dataclass(frozen=True)
class Unknown:
    """This is one or more numbers of one kind."""

    # The instrument's key that sets it, if any does.
    key: str
    # What is expected before any shot is seen, and how far from that it may well lie.
    expected: FloatArray
    spread: float
    # A given value that is off by less than this is not worth contradicting.
    tolerance: float
    # Whether each number belongs to one tube alone.
    per_tube: bool = False
    low: float = -np.inf
    high: float = np.inf
    # Slopes are differences over this share of the spread.
    relative_step: float = 0.02


def _laser_and_gas(instrument: Instrument) -> dict[str, Unknown]:
    flattening = (1 - instrument.ellipticity) * np.exp(2j * np.radians(instrument.tilt_deg))
    if "ellipticity" not in instrument.model_fields_set:
        flattening = 0j
    curvature = instrument.window_ev / instrument.centre_kinetic_ev
    return {
        # (1 − ε) e^{2iθ}, which is smooth where the tilt loses its meaning. It moves the lines far more than
        # it changes what the shots can tell, so its step is small.
        "ellipse": Unknown(
            "ellipticity", np.array([flattening.real, flattening.imag]), 0.3, 0.005, relative_step=0.001
        ),
        # The window's width over the kinetic energy. What exact kinematics add is in proportion to it.
        "curvature": Unknown("binding_energy_ev", np.array([curvature]), 1.0, 0.02, low=0.002, high=3.0),
        "polarisation": Unknown("polarisation_deg", np.array([instrument.polarisation_deg]), 20.0, 0.7),
        "beta2": Unknown("beta2", np.array([instrument.beta2]), 0.7, 0.03, low=-1.0, high=2.0),
    }


def _tubes(instrument: Instrument) -> dict[str, Unknown]:
    """Return the tubes' unknowns: gains and resolutions as logarithms, and slopes over half the window."""
    none, usual_bin = np.zeros(instrument.shape[1]), max(instrument.energy_step_ev, instrument.window_ev / 60)
    gains = np.log(instrument.tube_gains or 1 + none)
    slopes = np.array(instrument.tube_gain_slopes_per_ev or none) * instrument.window_ev / 2
    resolutions = np.log(instrument.resolutions_ev if instrument.resolution_ev else usual_bin + none)
    finest, coarsest = np.log(instrument.energy_step_ev / 5), np.log(instrument.window_ev / 6)
    return {
        "gains": Unknown("tube_gains", gains, 0.3, 0.02, per_tube=True),
        "slopes": Unknown("tube_gain_slopes_per_ev", slopes, 0.15, 0.03, per_tube=True),
        "offsets": Unknown(
            "tube_offsets_ev", instrument.offsets_ev, usual_bin / 2, usual_bin / 30, per_tube=True
        ),
        "resolution": Unknown(
            "resolution_ev", resolutions.mean(keepdims=True), 0.4, 0.1, low=finest, high=coarsest
        ),
        "tube_resolutions": Unknown(
            "resolution_ev", resolutions - resolutions.mean(), 0.15, 0.05, per_tube=True
        ),
        "backgrounds": Unknown("", none, 0.3, 0.0, per_tube=True, high=np.log(MOST_BACKGROUND_GAIN)),
    }


def satellite_unknowns(instrument: Instrument) -> dict[str, Unknown]:
    if not instrument.satellites:
        return {}
    step = instrument.energy_step_ev
    offsets, shares = np.array(instrument.satellites, float).T
    return {
        "satellites": Unknown("satellites_ev", offsets, 2 * step, step / 20),
        "satellite_shares": Unknown("satellite_shares", shares, 0.3, 0.003, low=1e-4),
    }


def auger_unknowns(instrument: Instrument) -> dict[str, Unknown]:
    """Return the Auger lines' unknowns, with widths and the lifetime as logarithms."""
    if not instrument.auger_lines:
        return {}
    step = instrument.energy_step_ev
    energies, shares, widths = np.array(instrument.auger_lines, float).T
    return {
        "auger_lines": Unknown("auger_lines_ev", energies, 2 * step, step / 20),
        "auger_shares": Unknown("auger_shares", shares, 0.5, 0.003, low=1e-4),
        "auger_widths": Unknown("auger_widths_ev", np.log(widths), 0.7, 0.2),
        "auger_lifetime": Unknown("auger_lifetime_fs", np.log([instrument.auger_lifetime_fs]), 0.7, 0.03),
    }


def unknowns_of(instrument: Instrument) -> dict[str, Unknown]:
    """Return all unknowns, each expected where the instrument has it."""
    other_lines = satellite_unknowns(instrument) | auger_unknowns(instrument)
    return _laser_and_gas(instrument) | _tubes(instrument) | other_lines


def gives_ellipse(instrument: Instrument) -> bool:
    given = instrument.model_fields_set
    return "ellipticity" in given and ("tilt_deg" in given or instrument.ellipticity == 1)


def given_values(instrument: Instrument) -> Values:
    """Return the values of the unknowns that the instrument's file sets in full."""
    keys = {key for key in instrument.model_fields_set if getattr(instrument, key) is not None}
    if not gives_ellipse(instrument):
        keys.discard("ellipticity")
    return {
        name: unknown.expected for name, unknown in unknowns_of(instrument).items() if unknown.key in keys
    }


def places_of(unknowns: dict[str, Unknown]) -> dict[str, IntArray]:
    """Return where each unknown's numbers lie in one vector of them all."""
    sizes = [len(unknown.expected) for unknown in unknowns.values()]
    return dict(zip(unknowns, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True))


def keys_of(values: Values, instrument: Instrument) -> dict[str, Any]:
    """Return the keys of an instrument file that these values stand for."""
    flattening = complex(*values["ellipse"])
    keys = {
        "ellipticity": max(1 - abs(flattening), _FLATTEST_ELLIPSE),
        "tilt_deg": np.degrees(np.angle(flattening)) / 2 % 180,
        "binding_energy_ev": instrument.centre_ev - instrument.window_ev / values["curvature"][0],
        "polarisation_deg": values["polarisation"][0],
        "beta2": values["beta2"][0],
        "tube_gains": np.exp(values["gains"]),
        "tube_gain_slopes_per_ev": values["slopes"] / (instrument.window_ev / 2),
        "tube_offsets_ev": values["offsets"],
        "resolution_ev": np.exp(values["resolution"] + values["tube_resolutions"]),
    }
    if "satellites" in values:
        keys |= {"satellites_ev": values["satellites"], "satellite_shares": values["satellite_shares"]}
    if "auger_lines" in values:
        keys |= {
            "auger_lines_ev": values["auger_lines"],
            "auger_shares": values["auger_shares"],
            "auger_widths_ev": np.exp(values["auger_widths"]),
            "auger_lifetime_fs": np.exp(values["auger_lifetime"][0]),
        }
    return {key: tuple(value.tolist()) if np.ndim(value) else float(value) for key, value in keys.items()}
