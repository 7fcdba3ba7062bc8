"""Angular streaking: a ring of electron time-of-flight tubes."""

from felsight.cli.streaking import calibrate, design, evaluate, pulses, restore, simulate, train

COMMANDS = (
    restore.restore,
    pulses.pulses,
    restore.check,
    calibrate.calibrate,
    simulate.simulate,
    train.train,
    evaluate.evaluate,
    design.design,
)
