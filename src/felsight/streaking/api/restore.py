"""streaking.restore and streaking.check"""

from dataclasses import dataclass
from pathlib import Path

from felsight.core.arrays import FloatArray
from felsight.core.batch import Head
from felsight.core.calls import Group, command
from felsight.core.devices import CPU
from felsight.io.run import Run, Shots
from felsight.io.shot_axes import Wanted
from felsight.run.options import Selection, Work, check_none_skipped
from felsight.run.result import Result
from felsight.streaking.api.options import Failed, InstrumentLike, as_instrument, detector_numbers, shots_of
from felsight.streaking.restoration.analysis import RestorePlan
from felsight.streaking.restoration.check import CheckPlan
from felsight.streaking.restoration.restorer import Restorer


@dataclass(frozen=True)
class RestoreOptions(Group):
    # default, paper, mean, wiener, or a model folder.
    model: str | Path = "default"
    instrument: InstrumentLike | None = None
    # Whether to find other failed detectors from the data.
    find_failed: bool = True
    # The per-shot value that holds the pulse energy, for the saturation check.
    monitor: str | None = None
    device: str = CPU

    def plan(self, failed: Failed) -> RestorePlan:
        restorer = Restorer.load(str(self.model), self.device)
        instrument = as_instrument(self.instrument) if self.instrument else None
        named = detector_numbers(failed, RestorePlan(restorer, instrument).ring.shape[1])
        return RestorePlan(restorer, instrument, named, self.find_failed, self.monitor or "monitor")


def _restored(
    images: Shots, failed: Failed, options: RestoreOptions, selection: Selection, work: Work
) -> tuple[Result, Run]:
    plan = options.plan(failed)
    run = selection.open(images, Wanted(plan.ring.shape), [options.monitor])
    return work.analyse(plan, run, "restored", shots_of(run, plan.ring)), run


@command("streaking restore")
def restore_in_full(
    images: Shots, failed: Failed = None, *, options: RestoreOptions, selection: Selection, work: Work
) -> Result:
    """As `restore`, with all that the command stores: errors, failed tubes and their causes."""
    return _restored(images, failed, options, selection, work)[0]


@command("streaking restore")
def restore(
    images: Shots, failed: Failed = None, *, options: RestoreOptions, selection: Selection, work: Work
) -> FloatArray:
    """Denoised images ([shot,] energy, detector) with failed tubes rebuilt. Detectors are numbered from 1."""
    result, run = _restored(images, failed, options, selection, work)
    check_none_skipped(result, run)
    is_one_image = run.in_memory and run.stacks[0].axes.single
    return result["restored"][0] if is_one_image else result["restored"]


@command("streaking check")
def check(
    images: Shots,
    failed: Failed = None,
    *,
    options: RestoreOptions,
    selection: Selection,
    max_shots: int = 1024,
    output: str | Path | None = None,
    workers: int = 1,
    overwrite: bool = False,
) -> Result:
    """Score a model on the first `max_shots` of your own shots, by hiding each healthy detector in turn."""
    plan = options.plan(failed)
    run = selection.open(images, Wanted(plan.ring.shape), [options.monitor])
    first = Head(shots_of(run, plan.ring), max_shots)
    return Work(output, workers, overwrite=overwrite).analyse(CheckPlan(plan), run, "model_mse", first)
