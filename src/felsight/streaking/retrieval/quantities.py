"""Build the per-shot quantities of a `pulses` result."""

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.findings import Axis, Quantities, Quantity
from felsight.streaking.physics.forward import PHASE_STEPS
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.retrieval.reading import FLAGS, PulseReading

# By the name of their field in a `PulseReading`: the title and the units.
_WITH_ERRORS = {
    "kick": ("Streaking kick, on the ellipse's major axis", "eV"),
    "arrival": ("Mean time, modulo one laser period", "fs"),
    "central_energy": ("Mean energy of the photoline, without the streak", "eV"),
    "bandwidth": ("2.355 times the standard deviation in energy", "eV"),
    "delay": ("Time between the two strongest spikes", "fs"),
}
_WITH_INTERVALS = {
    "duration": ("Full width at half maximum, between the outermost crossings", "fs"),
    "rms_duration": ("Standard deviation in time", "fs"),
}


def _column(readings: list[PulseReading], name: str, dtype: type = float) -> FloatArray:
    return np.array([getattr(reading, name) for reading in readings], dtype)


def per_shot_quantities(
    readings: list[PulseReading], images: FloatArray, instrument: Instrument
) -> Quantities:
    energy, tubes = instrument.energy_axis, instrument.detector_axis
    time = Axis("time", np.arange(PHASE_STEPS) * instrument.period_fs / PHASE_STEPS, "fs")
    found = {}
    for name, (title, units) in _WITH_INTERVALS.items():
        values, low, high = _column(readings, name).T.copy()
        found[name] = Quantity(values, title, units, low=low, high=high)
    for name, (title, units) in _WITH_ERRORS.items():
        values, errors = _column(readings, name).T.copy()
        found[name] = Quantity(values, title, units, errors=errors)
    found["spikes"] = Quantity(_column(readings, "spikes", np.int32), "Number of spikes that the data demand")
    found["goodness"] = Quantity(
        _column(readings, "goodness"), "Structure left in the residuals; about 1 or less for a good fit"
    )
    found["trusted"] = Quantity(
        np.array([not reading.flags for reading in readings]), "None of the flags is set"
    )
    for name, title in FLAGS.items():
        found[name] = Quantity(np.array([name in reading.flags for reading in readings]), title)
    spectrograms, margins = (
        _column(readings, name, np.float32) for name in ("spectrogram", "profile_margin")
    )
    profiles = spectrograms.sum(axis=1)
    return found | {
        "spectrogram": Quantity(spectrograms, "Spectrogram", axes=(energy, time)),
        "profile": Quantity(
            profiles,
            "Time profile, modulo one laser period",
            axes=(time,),
            low=(profiles - margins).clip(0),
            high=profiles + margins,
        ),
        "measured": Quantity(images, "The shot as it was fitted", axes=(energy, tubes)),
        "fit": Quantity(
            _column(readings, "fit", np.float32), "The image that the fit gives", axes=(energy, tubes)
        ),
    }
