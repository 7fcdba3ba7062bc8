"""X-ray photon fluctuation spectroscopy: photons, contrast and dynamics from speckle on an area detector."""

from felsight.xpfs.api import contrast, photons, simulate
from felsight.xpfs.calibration import calibrate
from felsight.xpfs.counting import PhotonsPlan
from felsight.xpfs.detector import PAPER, Detector
from felsight.xpfs.simulation import Flaws, Light, Motion
from felsight.xpfs.speckle_contrast import ContrastPlan

__all__ = [
    "PAPER",
    "ContrastPlan",
    "Detector",
    "Flaws",
    "Light",
    "Motion",
    "PhotonsPlan",
    "calibrate",
    "contrast",
    "photons",
    "simulate",
]
