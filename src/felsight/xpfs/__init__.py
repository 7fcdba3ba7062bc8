"""X-ray photon fluctuation spectroscopy: photons, contrast and dynamics from speckle on an area detector."""

from felsight.xpfs.api import contrast, photons, simulate
from felsight.xpfs.calibration import calibrate
from felsight.xpfs.detector import PAPER, Detector
from felsight.xpfs.simulation import Flaws, Light, Motion

__all__ = ["PAPER", "Detector", "Flaws", "Light", "Motion", "calibrate", "contrast", "photons", "simulate"]
