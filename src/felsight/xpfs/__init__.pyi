from .api.calibrate import calibrate
from .api.contrast import contrast
from .api.correlate import correlate
from .api.dynamics import dynamics
from .api.evaluate import evaluate
from .api.photons import photons, photons_in_full
from .api.plan import plan
from .api.simulate import simulate
from .api.train import train
from .counting.plan import PhotonsPlan
from .physics.detector import PAPER, Detector
from .simulation.settings import Flaws, Light, Motion
from .visibility.analysis import ContrastPlan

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
    "correlate",
    "dynamics",
    "evaluate",
    "photons",
    "photons_in_full",
    "plan",
    "simulate",
    "train",
]
