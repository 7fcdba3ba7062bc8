"""The options that the two `train` commands share."""

from dataclasses import dataclass

from felsight.cli import options
from felsight.core.calls import Group


@dataclass(frozen=True)
class Training(Group):
    start_from: options.StartFrom = None
    steps: options.Steps = None
    batch: options.BatchSize = None
    learning_rate: options.LearningRate = None
    epochs: options.Epochs = None
    seed: options.Seed = 0
    half: options.Half = None
    device: options.Device = "cpu"
    overwrite: options.Overwrite = False
