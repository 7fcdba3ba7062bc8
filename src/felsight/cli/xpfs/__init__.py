"""X-ray photon fluctuation spectroscopy: speckle on an area detector."""

from felsight.cli.xpfs import (
    calibrate,
    contrast,
    correlate,
    dynamics,
    evaluate,
    photons,
    plan,
    simulate,
    train,
)

COMMANDS = (
    calibrate.calibrate,
    photons.photons,
    contrast.contrast,
    dynamics.dynamics,
    correlate.correlate,
    plan.plan,
    simulate.simulate,
    train.train,
    evaluate.evaluate,
)
