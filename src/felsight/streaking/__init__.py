"""Angular streaking: denoised shots, rebuilt tubes and the X-ray pulse."""

from felsight.streaking.api import pulses, restore, restore_in_full, simulate
from felsight.streaking.physics.forward import detector_image
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.restoration.analysis import RestorePlan
from felsight.streaking.restoration.restorer import Restorer
from felsight.streaking.retrieval.analysis import PulsesPlan
from felsight.streaking.simulation.physical import Noise

__all__ = [
    "Instrument",
    "Noise",
    "PulsesPlan",
    "RestorePlan",
    "Restorer",
    "detector_image",
    "pulses",
    "restore",
    "restore_in_full",
    "simulate",
]
