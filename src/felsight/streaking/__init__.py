"""Angular streaking: denoised shots, rebuilt tubes and the X-ray pulse."""

from felsight.streaking.api import pulses, restore, restore_in_full, simulate
from felsight.streaking.forward import detector_image
from felsight.streaking.instrument import Instrument
from felsight.streaking.physical import Noise
from felsight.streaking.pulse_analysis import PulsesPlan
from felsight.streaking.restoration import RestorePlan
from felsight.streaking.restorer import Restorer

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
