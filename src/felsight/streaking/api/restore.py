"""Restore shots, and check a restoration model on the user's own."""

from felsight.core.arrays import FloatArray
from felsight.core.batch import Head
from felsight.io.run import Run
from felsight.io.shot_axes import Wanted
from felsight.options.functions import command
from felsight.options.shared import WorkOptions
from felsight.options.streaking import CheckOptions, RestoreOptions, RestorerOptions
from felsight.run.analysing import analyse, check_none_skipped, open_selected
from felsight.run.result import Result
from felsight.streaking.api.ring import as_instrument, detector_numbers, shots_of
from felsight.streaking.restoration.analysis import RestorePlan
from felsight.streaking.restoration.check import CheckPlan
from felsight.streaking.restoration.restorer import Restorer


def restore_plan(options: RestorerOptions) -> RestorePlan:
    restorer = Restorer.load(str(options.model), options.device)
    instrument = as_instrument(options.instrument) if options.instrument else None
    named = detector_numbers(options.failed, RestorePlan(restorer, instrument).ring.shape[1])
    return RestorePlan(restorer, instrument, named, options.find_failed, options.monitor or "monitor")


def _restored(options: RestoreOptions) -> tuple[Result, Run]:
    plan = restore_plan(options)
    run = open_selected(options, options.images, Wanted(plan.ring.shape), [options.monitor])
    return analyse(options, plan, run, "restored", shots_of(run, plan.ring)), run


@command("streaking restore", RestoreOptions)
def restore_in_full(options: RestoreOptions) -> Result:
    """Denoise each shot and rebuild its failed detectors, and give all that the command stores.

    Returns
    -------
    Result
        `restored` holds the images, (shot, energy, detector), and `restored_errors` their standard errors.
        `failed` says which detectors were rebuilt in each shot.

    Examples
    --------
    >>> found = streaking.restore_in_full("shots.h5", output="restored.h5")
    >>> found.restored_errors[0], found.summary["failed"]
    """
    return _restored(options)[0]


@command("streaking restore", RestoreOptions)
def restore(options: RestoreOptions) -> FloatArray:
    """Denoise each shot and rebuild its failed detectors.

    Returns
    -------
    ndarray
        The restored images, ([shot,] energy, detector), in the units of the input.

    Examples
    --------
    >>> streaking.restore(streaking.simulate(64, failed=[8, 13]).noisy, failed=[8, 13]).shape
    """
    result, run = _restored(options)
    check_none_skipped(result, run)
    is_one_image = run.in_memory and run.stacks[0].axes.single
    return result["restored"][0] if is_one_image else result["restored"]


@command("streaking check", CheckOptions)
def check(options: CheckOptions) -> Result:
    """Score a model on your own first shots, by hiding each healthy detector in turn.

    Returns
    -------
    Result
        `model_mse` holds the mean squared error with which the model rebuilt each detector. The baselines'
        errors are beside it.

    Examples
    --------
    >>> streaking.check("shots.h5", max_shots=32).table()
    """
    plan = restore_plan(options)
    run = open_selected(options, options.images, Wanted(plan.ring.shape), [options.monitor])
    first = Head(shots_of(run, plan.ring), options.max_shots)
    work = WorkOptions(output=options.output, overwrite=options.overwrite, workers=options.workers)
    return analyse(work, CheckPlan(plan), run, "model_mse", first)
