"""X-ray photon fluctuation spectroscopy: photons, contrast and dynamics from speckle on an area detector."""

from felsight.xpfs.api import contrast, photons, simulate
from felsight.xpfs.calibration.constants import calibrate
from felsight.xpfs.counting.analysis import PhotonsPlan
from felsight.xpfs.physics.detector import PAPER, Detector
from felsight.xpfs.simulation.frames import Flaws, Light, Motion
from felsight.xpfs.visibility.analysis import ContrastPlan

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
