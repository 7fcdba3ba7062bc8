"""Correlate a series of frames."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from felsight.core.analysis import batch_shots, batches, describe_skipped, nothing_left
from felsight.core.batch import Batch, Source
from felsight.core.errors import Resumable
from felsight.core.findings import Findings
from felsight.core.first_shots import prepare
from felsight.core.outputs import claimed
from felsight.core.progress import progress
from felsight.core.provenance import what_decides
from felsight.io.results.parts import Parts
from felsight.io.run import Run
from felsight.io.shot_axes import Wanted
from felsight.options.functions import command
from felsight.options.xpfs import CorrelateOptions
from felsight.run.options import open_selected
from felsight.run.result import Result
from felsight.run.workers import Workers, on_one_thread
from felsight.xpfs.api.fit_options import fit_request
from felsight.xpfs.api.photons import photons_plan
from felsight.xpfs.api.regions import in_regions
from felsight.xpfs.api.series import in_time_order, series_values
from felsight.xpfs.relaxation.correlation import Correlation, CorrelationPlan, Correlator, Counted
from felsight.xpfs.relaxation.times import conversion
from felsight.xpfs.visibility.analysis import ContrastPlan

# A worker counts this many batches at a time. Their photons wait in memory for their turn.
_BATCHES_A_TASK = 4
# How often the correlator's state is saved for --resume.
SAVE_SECONDS = 120.0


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
    plan: CorrelationPlan, run: Run, options: CorrelateOptions, parts: Parts | None
) -> Correlator:
    """With `parts`, the correlator's state is kept there from time to time, as its only part."""
    source, timeline = in_time_order(options, run)
    workers = Workers(options.workers, options.scheduler)
    sent = run.in_memory and not workers.is_this_process
    with workers.started(plan) as do, progress("Shots", run.shots) as advance:
        correlation: Any = on_one_thread(partial(prepare, plan, source))[0]  # type: ignore[arg-type]
        correlator, first = Correlator(correlation, timeline, options.two_time_side), 0
        if parts:
            parts.begin(what_decides() | run.record | correlation.settings, options.resume)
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


def _result(correlator: Correlator, run: Run, options: CorrelateOptions) -> Result:
    shots, skipped = correlator.shots, correlator.skipped
    if not shots:
        raise nothing_left(skipped)
    frame_time, unit = options.frame_time * conversion("s", options.time_unit), options.time_unit or "s"
    found = on_one_thread(partial(correlator.finish, frame_time, unit, fit_request(options)))
    account = f"{shots:,} shots analysed"
    if skipped:
        account += f"; skipped {describe_skipped(skipped)}, which keep their places in time"
    summary = {"shots": shots, "skipped": dict(skipped), "input_notes": run.notes} | found.summary
    settings = run.record | correlator.correlation.settings
    return Result.of(
        Findings(found.quantities, summary, [f"{account}.", *run.notes, *found.lines], settings), "tau"
    )


@command("xpfs correlate", CorrelateOptions)
def correlate(options: CorrelateOptions) -> Result:
    """Correlate a series of frames, for g2, the two-time map and τ of each region.

    Returns
    -------
    Result
        `g2` is (region, lag) and `two_time` is (region, time, time). `tau` holds each region's relaxation
        time in `time_unit`, and `tau_low` and `tau_high` its 90% interval.

    Examples
    --------
    >>> found = xpfs.correlate("frames.h5", "paper", frame_time=1 / 120, time_unit="ms")
    >>> found.table("g2")
    """
    fit_request(options).check("lag")
    # An unknown unit is refused before any work is done.
    conversion("s", options.time_unit)
    run = open_selected(options, options.frames, Wanted(), series_values(options))
    regions = in_regions(options, ContrastPlan(photons_plan(options, run.shape)), run.shape)
    plan = CorrelationPlan(regions, options.estimator)
    if options.output is None:
        return _result(_correlated(plan, run, options, None), run, options)
    with claimed(options.output, "HDF5", options.overwrite, run.files, {"table": ".csv"}) as output:
        parts = Parts(output.work)
        parts.check_free(options.overwrite or options.resume)
        try:
            result = _result(_correlated(plan, run, options, parts), run, options)
            result.write_to(output, "g2")
        except BaseException as error:
            if not parts.files:
                parts.remove()
            elif isinstance(error, OSError):
                raise Resumable.after(error) from error
            raise
        parts.remove()
    return result
