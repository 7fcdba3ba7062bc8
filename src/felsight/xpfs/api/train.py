"""xpfs.train"""

from pathlib import Path
from typing import Literal

from felsight.core.calls import command
from felsight.core.errors import InputError
from felsight.learning.session import TrainingOptions, require_torch, train_model
from felsight.run.result import Result
from felsight.xpfs.api.photons import as_detector
from felsight.xpfs.physics.detector import PAPER, Detector
from felsight.xpfs.physics.scope import CounterScope


@command("xpfs train")
def train(
    output: str | Path,
    *,
    detector: Detector | str | Path | None = None,
    bin: int | None = None,
    architecture: Literal["patch", "unet"] = "patch",
    mix: Literal["wide", "low", "full"] = "wide",
    recipe: Literal["ours", "paper"] = "ours",
    snapshots: int | None = None,
    options: TrainingOptions,
) -> Result:
    """Train a photon counter on simulated frames, and write it to the folder `output`.

    It is for a wide range of detectors, or for `detector`. After an interruption, the same call goes on.
    """
    require_torch()
    from felsight.xpfs.training.task import RECIPES, TASKS

    for name, choice, known in (("architecture", architecture, TASKS), ("recipe", recipe, RECIPES)):
        if choice not in known:
            raise InputError(f"Unknown {name} {choice}. Choose from {', '.join(known)}.")
    matched = None if detector is None else as_detector(detector)
    usual_px = matched.bin if matched else 1
    scope = CounterScope.checked(
        {"cell_px": usual_px if bin is None else bin, "detector": matched, "mix": mix}, "The counter"
    )
    if architecture == "unet" and (matched is None or scope.cell_px != PAPER.bin):
        raise InputError(
            "The paper's U-Net is for one detector and cells of 3 pixels. Give --detector and --bin 3."
        )
    task = TASKS[architecture](scope, architecture)
    found = train_model(task, options.recipe(RECIPES[recipe], snapshots=snapshots), output, options)
    return Result.of(found, "loss", written={"output": Path(output)})
