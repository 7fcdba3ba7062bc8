"""Train a photon counter."""

from pathlib import Path

from felsight.core.errors import InputError
from felsight.learning.session import chosen_recipe, require_torch, train_model
from felsight.options.functions import command
from felsight.options.xpfs_simulation import CounterTrainingOptions
from felsight.run.result import Result
from felsight.xpfs.api.photons import as_detector
from felsight.xpfs.physics.detector import PAPER
from felsight.xpfs.physics.scope import CounterScope


@command("xpfs train", CounterTrainingOptions)
def train(options: CounterTrainingOptions) -> Result:
    """Train a photon counter on simulated frames. After an interruption, the same call goes on.

    Returns
    -------
    Result
        `loss` holds the validation loss after each epoch, and the summary is the model's card.

    Examples
    --------
    >>> xpfs.train("my-counter", detector="detector.toml", start_from="cell-3", steps=2000)
    """
    require_torch()
    from felsight.xpfs.training.task import RECIPES, TASKS

    matched = None if options.detector is None else as_detector(options.detector)
    cell_px = options.bin or (matched.bin if matched else 1)
    scope = CounterScope.checked({"cell_px": cell_px, "detector": matched, "mix": options.mix}, "The counter")
    if options.architecture == "unet" and (matched is None or cell_px != PAPER.bin):
        raise InputError(
            "The paper's U-Net is for one detector and cells of 3 pixels. Give --detector and --bin 3."
        )
    task = TASKS[options.architecture](scope, options.architecture)
    found = train_model(task, chosen_recipe(options, RECIPES[options.recipe]), options)
    return Result.of(found, "loss", written={"output": Path(options.output)})
