"""live.streaking"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from felsight.core.analysis import Plan
from felsight.core.calls import command
from felsight.core.devices import CPU
from felsight.core.errors import InputError
from felsight.io.shot_axes import Wanted
from felsight.live.api.following import follow
from felsight.live.api.options import Job, LiveOptions
from felsight.live.page.streaking import StreakingView
from felsight.run.result import Result
from felsight.streaking.api.options import Failed, InstrumentLike, trace_cutter
from felsight.streaking.api.pulses import PulseOptions, saving_instrument
from felsight.streaking.api.restore import RestoreOptions
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.retrieval.analysis import PulseMethod


def _job(
    name: str, shown: str, plan: Plan, ring: Instrument, view: StreakingView, monitor: str | None
) -> Job:
    shots_a_trace = ring.pulses_per_trace if ring.pulse_spacing_samples else 1
    return Job(
        name,
        shown,
        plan,
        Wanted(ring.shape),
        view,
        [monitor],
        shots_a_row=shots_a_trace,
        cut=trace_cutter(ring),
    )


def restoring(restore: RestoreOptions, pulses: PulseOptions, failed: Failed, truth: str = "") -> Job:
    """Restores every shot, and fits the pulses of some for the page if the laser is known."""
    plan = restore.plan(failed)
    side_plan = None
    if restore.instrument:
        # Neither kick nor duration depends on the laser's sense of rotation.
        turning = plan.ring.model_copy(update={"rotation": plan.ring.rotation or "increasing"})
        side_plan = replace(pulses, monitor=None).plan(turning, plan.failed)
    view = StreakingView(plan.ring, fits_pulses=False, side_plan=side_plan, truth=truth)
    return _job("streaking restore", "restored", plan, plan.ring, view, restore.monitor)


def _fitting(pulses: PulseOptions, instrument: InstrumentLike | None, failed: Failed) -> Job:
    plan = pulses.plan(instrument, failed)
    view = StreakingView(plan.instrument, fits_pulses=True, side_plan=None)
    return _job("streaking pulses", "profile", plan, plan.instrument, view, pulses.monitor)


@command("streaking live")
def streaking(
    url: str | Path,
    instrument: InstrumentLike | None = None,
    failed: Failed = None,
    *,
    analysis: Literal["restore", "pulses"] = "restore",
    find_failed: bool = True,
    monitor: str | None = None,
    model: str | Path = "default",
    device: str = CPU,
    method: PulseMethod = "likelihood",
    largest_kick: float | None = None,
    save_instrument: str | Path | None = None,
    live: LiveOptions,
) -> Result:
    """`restore` or `pulses`, with their options, on shots as they arrive."""
    pulses = PulseOptions(method=method, largest_kick=largest_kick, find_failed=find_failed, monitor=monitor)
    if analysis == "pulses":
        if model != "default" or device != CPU:
            raise InputError("--analysis pulses uses no network. Leave out --model and --device.")
        following = partial(follow, url, _fitting(pulses, instrument, failed), live)
        return saving_instrument(following, save_instrument, live.overwrite)
    if analysis != "restore":
        raise InputError(f"Unknown analysis {analysis}. Choose restore or pulses.")
    if save_instrument:
        raise InputError("--save-instrument needs --analysis pulses, which calibrates the instrument.")
    if not instrument and (method != "likelihood" or largest_kick):
        raise InputError("--method and --largest-kick are for the pulse fit, which needs --instrument.")
    restore = RestoreOptions(
        model=model, instrument=instrument, find_failed=find_failed, monitor=monitor, device=device
    )
    return follow(url, restoring(restore, pulses, failed), live)
