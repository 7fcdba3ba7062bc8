"""xpfs.simulate"""

from pathlib import Path

from felsight.core.devices import CPU
from felsight.xpfs.physics.detector import Detector
from felsight.xpfs.physics.presets import load_detector
from felsight.xpfs.simulation.frames import Flaws, Frames, Light, Motion, joined_frames, simulate_batches


def simulate(
    frames: int,
    detector: Detector | str | Path = "paper",
    light: Light = Light(),  # noqa: B008 (frozen)
    *,
    shape: tuple[int, int] = (90, 90),
    bin: int | None = None,
    motion: Motion | None = None,
    flaws: Flaws = Flaws(),  # noqa: B008
    seed: int = 0,
    device: str = CPU,
) -> Frames:
    """Frames in ADU, with their true photon maps."""
    detector = detector if isinstance(detector, Detector) else load_detector(detector)
    return joined_frames(simulate_batches(detector, frames, shape, light, bin, motion, flaws, seed, device))
