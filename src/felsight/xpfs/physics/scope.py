"""Describe what a photon-counting model is for, as its card records it."""

from typing import Annotated

from pydantic import Field

from felsight.core.settings import Settings
from felsight.options.xpfs_simulation import Mix
from felsight.xpfs.physics.detector import Detector

# What a model with no detector of its own is trained over.
NOISE_PHOTONS = (0.0, 0.25)
CLOUD_PX = (0.02, 0.9)
GAIN_SPREAD = (0.0, 0.12)


class CounterScope(Settings):
    cell_px: Annotated[int, Field(ge=1, le=16)]
    detector: Detector | None = None
    mix: Mix = "wide"

    def mismatch(self, detector: Detector, cell_px: int) -> str | None:
        """Return why the model does not suit this detector, or None if it does."""
        if cell_px != self.cell_px:
            return f"it is for cells of {self.cell_px} pixels, not {cell_px}"
        # Clouds narrower than any in training only leave fewer photons ambiguous.
        noise, cloud, spread = NOISE_PHOTONS, (0.0, CLOUD_PX[1]), GAIN_SPREAD
        if own := self.detector:
            if bool(own.clipped) != bool(detector.clipped):
                return f"it is for frames that are {'' if own.clipped else 'not '}clipped at the pedestal"
            # A model for one detector serves within a fifth of its noise, and a tenth of its cloud width.
            noise = (0.8 * own.noise_photons - 0.002, 1.2 * own.noise_photons + 0.002)
            cloud = (0.9 * own.mean_cloud_px - 0.01, 1.1 * own.mean_cloud_px + 0.01)
            spread = (0, own.gain_spread + 0.05)
        for name, value, (low, high) in (
            ("noise in photons", detector.noise_photons, noise),
            ("mean cloud width in pixels", detector.mean_cloud_px, cloud),
            ("gain spread", detector.gain_spread, spread),
        ):
            if not low - 1e-9 <= value <= high + 1e-9:
                return f"the {name} is {value:.3g}, outside its range of {max(low, 0):.3g} to {high:.3g}"
        return None
