"""Detectors known by name."""

from pathlib import Path

from felsight.core.errors import InputError
from felsight.xpfs.detector import PAPER, Detector

PRESETS = {"paper": PAPER}


def load_detector(name: str | Path) -> Detector:
    """The preset of that name, or the detector in that file."""
    if name in PRESETS:
        return PRESETS[str(name)]
    if not Path(name).exists():
        raise InputError(
            f"Unknown detector {name}. Choose from {', '.join(PRESETS)}, "
            "or a file made by `felsight xpfs calibrate`."
        )
    return Detector.read(name)
