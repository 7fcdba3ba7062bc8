"""felsight streaking live and felsight xpfs live"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import felsight
from felsight.cli import options
from felsight.cli.options import keywords
from felsight.cli.report import show_result
from felsight.cli.streaking.options import ModelName, RingOptions
from felsight.cli.xpfs.contrast import Estimator, GroupStep, RegionOptions
from felsight.cli.xpfs.dynamics import ScanOptions
from felsight.cli.xpfs.fit_options import FitOptions
from felsight.cli.xpfs.photons import CountingOptions
from felsight.core.calls import Group

if TYPE_CHECKING:
    from felsight.run.result import Result

Url = Annotated[str, Argument(help="karabo://HOST:PORT, lclstream://HOST:PORT, or a growing HDF5 file.")]


@dataclass(frozen=True)
class LiveOptions(Group):
    output: Annotated[Path | None, Option("--output", "-o", help="Where to write the result.")] = None
    max_shots: Annotated[
        int | None, Option(min=0, help="Stop after this many.", show_default="at Ctrl-C")
    ] = None
    port: Annotated[int | None, Option(min=0, max=65535, help="Serve the live page on this port.")] = None
    host: Annotated[str, Option(help="The interface that the page listens on.")] = "127.0.0.1"
    bind: Annotated[bool, Option("--bind", help="Listen for an LCLStreamer that connects.")] = False
    dataset: options.Dataset = None
    keep: options.Keep = None
    queue_shots: Annotated[int, Option(min=1, help="Drop the oldest shots when more than this wait.")] = 16384
    workers: options.Workers = 1
    resume: Annotated[
        bool, Option("--resume", help="Go on after a crash. With --max-shots 0, only finish.")
    ] = False
    overwrite: options.Overwrite = False


def _follow_and_show(function: Callable[..., "Result"], url: str, as_json: bool, **given: Any) -> None:
    try:
        result = function(url, **given)
    except felsight.live.EndedEarly as ended:
        show_result(ended.result, as_json)
        raise
    show_result(result, as_json)


def streaking(
    url: Url,
    live: LiveOptions,
    ring: RingOptions,
    analysis: Annotated[
        Literal["restore", "pulses"], Option(help="What to work out for every shot.")
    ] = "restore",
    model: ModelName = "default",
    device: options.Device = "cpu",
    method: Annotated[
        Literal["likelihood", "pacman"], Option(help="Of the pulse fit: ours, or the baseline.")
    ] = "likelihood",
    largest_kick: Annotated[float | None, Option(help="In eV.", show_default="0.6 of the window")] = None,
    save_instrument: Annotated[
        Path | None, Option(help="With --analysis pulses, write the calibrated instrument to this file.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Restore shots as they arrive, with a page that shows the ring's health and the pulse."""
    _follow_and_show(
        felsight.live.streaking,
        url,
        as_json,
        analysis=analysis,
        model=model,
        device=device,
        method=method,
        largest_kick=largest_kick,
        save_instrument=save_instrument,
        **keywords(live, ring),
    )


def xpfs(
    url: Url,
    live: LiveOptions,
    counting: CountingOptions,
    where: RegionOptions,
    scan: ScanOptions,
    fit: FitOptions,
    estimator: Estimator = "corrected",
    group_by: Annotated[
        str | None, Option(help="Give a contrast for each value of this per-shot value.")
    ] = None,
    group_step: GroupStep = None,
    as_json: options.Json = False,
) -> None:
    """Measure contrast, or follow a delay scan, as frames arrive, with a page that shows it converge."""
    _follow_and_show(
        felsight.live.xpfs,
        url,
        as_json,
        estimator=estimator,
        group_by=group_by,
        group_step=group_step,
        **keywords(live, counting, where, scan, fit),
    )
