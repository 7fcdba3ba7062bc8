"""Angular streaking: denoised shots, rebuilt tubes and the X-ray pulse, from a ring of time-of-flight tubes."""

from felsight.streaking.api import pulses, restore, restore_in_full, simulate
from felsight.streaking.forward import detector_image
from felsight.streaking.instrument import Instrument
from felsight.streaking.physical import Noise

__all__ = ["Instrument", "Noise", "detector_image", "pulses", "restore", "restore_in_full", "simulate"]
