"""xpfs.correlate"""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, get_args

import numpy as np

from felsight.core.analysis import batch_shots, batches, describe_skipped, nothing_left
from felsight.core.batch import Batch, Source
from felsight.core.calls import command, current_call
from felsight.core.errors import InputError, Resumable
from felsight.core.findings import Findings
from felsight.core.first_shots import prepare
from felsight.core.outputs import claimed
from felsight.core.progress import progress
from felsight.core.provenance import what_decides
from felsight.io.results.parts import Parts
from felsight.io.run import Run, Shots
from felsight.io.shot_axes import Wanted
from felsight.run.options import Selection, Work
from felsight.run.result import Result
from felsight.run.workers import Workers, on_one_thread
from felsight.xpfs.api.contrast import RegionOptions
from felsight.xpfs.api.fit_options import FitOptions
from felsight.xpfs.api.photons import CountingOptions, DetectorLike
from felsight.xpfs.api.series import SeriesOptions
from felsight.xpfs.relaxation.correlation import Correlation, CorrelationPlan, Correlator, Counted, Estimator
from felsight.xpfs.relaxation.times import conversion

# A worker counts this many batches at a time. Their photons wait in memory for their turn.
_BATCHES_A_TASK = 4
# How often the correlator's state is saved for --resume.
SAVE_SECONDS = 120.0
# Options of `contrast` that change β but mean nothing to g2.
_ONLY_FOR_CONTRAST = ("ensemble", "background", "empty_cell")


def _count(
    correlation: Correlation, start: int, read: Callable[[], Iterable[Batch]]
) -> tuple[int, list[Counted]]:
    return start, [correlation.count(batch) for batch in read()]


def _counted_in_order(
    correlation: Correlation, source: Source, sent: bool, first: int, do: Callable[..., Iterator[Any]]
) -> Iterator[tuple[int, list[Counted]]]:
    """The shots from `first` on in stretches, each with the place where it ends.

    Shots are `sent` to the workers where those cannot read them.
    """
    block = correlation.counting.block
    size = _BATCHES_A_TASK * batch_shots(source.shape, block)

    def task(start: int) -> Callable[[], Any]:
        read: Callable[[], Iterable[Batch]] = partial(
            batches, source, block, start, min(start + size, source.shots)
        )
        if sent:
            read = partial(iter, list(read()))
        return partial(_count, correlation, start, read)

    waiting, due = {}, first
    for start, counted in do(map(task, range(first, source.shots, size))):
        waiting[start] = counted
        while due in waiting:
            yield min(due + size, source.shots), waiting.pop(due)
            due += size


def _correlated(
    plan: CorrelationPlan, run: Run, series: SeriesOptions, work: Work, parts: Parts | None
) -> Correlator:
    """With `parts`, the correlator's state is kept there from time to time, as its only part."""
    source, timeline = series.arranged(run)
    workers = Workers(work.workers, work.scheduler)
    sent = run.in_memory and not workers.is_this_process
    with workers.started(plan) as do, progress("Shots", run.shots) as advance:
        correlation: Any = on_one_thread(partial(prepare, plan, source))[0]  # type: ignore[arg-type]
        correlator, first = Correlator(correlation, timeline, series.two_time_side), 0
        if parts:
            parts.begin(what_decides() | run.record | correlation.settings, work.resume)
            if parts.files:
                state = parts.sums()
                correlator.restore(state)
                first = int(state["next shot"])
        saved = time.monotonic()
        for end, pieces in _counted_in_order(correlation, source, sent, first, do):
            for counted in pieces:
                on_one_thread(partial(correlator.add, counted))
            advance(end)
            if parts and time.monotonic() - saved > SAVE_SECONDS:
                parts.write(0, [(correlator.state() | {"next shot": np.array(end)}, {})])
                saved = time.monotonic()
    return correlator


def _result(correlator: Correlator, run: Run, series: SeriesOptions, fit: FitOptions) -> Result:
    shots, skipped = correlator.shots, correlator.skipped
    if not shots:
        raise nothing_left(skipped)
    frame_time, unit = series.frame_time * conversion("s", series.time_unit), series.time_unit or "s"
    found = on_one_thread(partial(correlator.finish, frame_time, unit, fit.request()))
    account = f"{shots:,} shots analysed"
    if skipped:
        account += f"; skipped {describe_skipped(skipped)}, which keep their places in time"
    summary = {"shots": shots, "skipped": dict(skipped), "input_notes": run.notes} | found.summary
    settings = run.record | correlator.correlation.settings
    return Result.of(
        Findings(found.quantities, summary, [f"{account}.", *run.notes, *found.lines], settings), "tau"
    )


@command("xpfs correlate")
def correlate(
    frames: Shots,
    detector: DetectorLike = None,
    *,
    series: SeriesOptions,
    estimator: Estimator = "corrected",
    fit: FitOptions,
    counting: CountingOptions,
    where: RegionOptions,
    selection: Selection,
    work: Work,
) -> Result:
    """g2, the two-time map and τ of each region, from a series of frames."""
    if estimator not in get_args(Estimator):
        raise InputError(f"Unknown estimator {estimator}. Choose from {', '.join(get_args(Estimator))}.")
    fit.request().check("lag")
    for name in _ONLY_FOR_CONTRAST:
        value = current_call().arguments.get(name)
        if value is not None and value is not False:
            raise InputError(f"--{name.replace('_', '-')} does not apply to g2.")
    run = selection.open(frames, Wanted(), series.values)
    plan = CorrelationPlan(where.plan(counting.plan(detector, run.shape), run.shape), estimator)
    if work.output is None:
        if work.resume:
            raise InputError("Only work that has an output can be resumed. Give `output` too.")
        return _result(_correlated(plan, run, series, work, None), run, series, fit)
    with claimed(work.output, "HDF5", work.overwrite, run.files, {"table": ".csv"}) as output:
        parts = Parts(output.work)
        parts.check_free(work.overwrite or work.resume)
        try:
            result = _result(_correlated(plan, run, series, work, parts), run, series, fit)
            result.write_to(output, "g2")
        except BaseException as error:
            if not parts.files:
                parts.remove()
            elif isinstance(error, OSError):
                raise Resumable.after(error) from error
            raise
        parts.remove()
    return result
