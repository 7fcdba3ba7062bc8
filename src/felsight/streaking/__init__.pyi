from .api.calibrate import calibrate
from .api.design import design
from .api.evaluate import evaluate
from .api.pulses import pulses
from .api.restore import check, restore, restore_in_full
from .api.simulate import simulate
from .api.train import train
from .physics.forward import detector_image
from .physics.instrument import Instrument
from .restoration.analysis import RestorePlan
from .restoration.restorer import Restorer
from .retrieval.analysis import PulsesPlan
from .simulation.physical import Noise

__all__ = [
    "Instrument",
    "Noise",
    "PulsesPlan",
    "RestorePlan",
    "Restorer",
    "calibrate",
    "check",
    "design",
    "detector_image",
    "evaluate",
    "pulses",
    "restore",
    "restore_in_full",
    "simulate",
    "train",
]
