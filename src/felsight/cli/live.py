"""felsight streaking live and felsight xpfs live"""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from felsight.cli import options
from felsight.cli.report import show
from felsight.cli.streaking.options import ModelName, RingOptions
from felsight.cli.xpfs.contrast import RegionOptions
from felsight.cli.xpfs.photons import CountingOptions
from felsight.core.calls import Group
from felsight.core.errors import InputError

if TYPE_CHECKING:
    from felsight.core.analysis import Analysis, Plan
    from felsight.core.batch import Batch
    from felsight.io.layout import Wanted
    from felsight.live.views import View
    from felsight.xpfs.visibility.analysis import ContrastPlan


@dataclass(frozen=True)
class Live(Group):
    url: Annotated[str, Argument(help="karabo://HOST:PORT, lclstream://HOST:PORT, or a growing HDF5 file.")]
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
    resume: Annotated[
        bool, Option("--resume", help="Go on after a crash. With --max-shots 0, only finish.")
    ] = False
    as_json: options.Json = False
    overwrite: options.Overwrite = False

    def follow(
        self,
        plan: "Plan",
        wanted: "Wanted",
        view: "View",
        shown: str,
        analysis: str,
        files: Sequence[Path | None],
        values: Sequence[str | None] = (),
        cut: Callable[["Batch"], "Batch"] = lambda batch: batch,
    ) -> None:
        from felsight.core.atomic import check_outputs
        from felsight.core.figures import save_figure
        from felsight.core.outputs import WorkFolder
        from felsight.io.messages import Request
        from felsight.io.parts import Parts
        from felsight.io.run import select, split_dataset
        from felsight.io.selection import Condition
        from felsight.io.streams import open_stream
        from felsight.live.intake import Intake
        from felsight.live.page import Page, serving
        from felsight.live.recorder import Recorder
        from felsight.live.running import RunningAnalysis
        from felsight.live.session import Session
        from felsight.run.result import load
        from felsight.run.workers import on_one_thread

        conditions = [Condition.parse(typed) for typed in self.keep or ()]
        names = tuple(dict.fromkeys([*filter(None, values), *(condition.name for condition in conditions)]))
        running, recorder, written = RunningAnalysis(plan), None, {}
        if self.output:
            check_outputs([self.output], [Path(self.url), *files], self.overwrite)
            written = {"output": self.output, "figure": self.output.with_suffix(".png")}
            recorder = Recorder(
                Parts(WorkFolder(self.output.absolute())),
                {"dataset": self.dataset, "keep": list(map(str, conditions))},
            )
            recorder.parts.check_free(self.overwrite or self.resume)
        received, shape = recorder.resume(running) if recorder and self.resume else (0, None)
        stream = open_stream(
            self.url, Request(wanted, *split_dataset(self.dataset), names), self.bind, received
        )
        intake = Intake(
            stream,
            lambda batch: cut(select(batch.without_missing(), names, conditions)),
            self.queue_shots,
            self.max_shots,
            received,
            shape,
        )
        session = Session(running, intake, recorder, dict(running.sums))
        with ExitStack() as stack:
            if self.port is not None:
                page = Page(session, view, f"felsight · {'angular streaking' if wanted.ring else 'XPFS'}")
                print(
                    f"The live page is at {stack.enter_context(serving(page, self.host, self.port))}",
                    file=sys.stderr,
                )
            print(f"Following {self.url}. Ctrl-C ends the run.", file=sys.stderr, flush=True)
            result = on_one_thread(session.run)
        if recorder:
            assert running.analysis and running.first
            quantities = result.quantities | running.analysis.examples(running.first)
            settings = recorder.settings(running) | {"url": self.url, "analysis": analysis}
            recorder.parts.join(replace(result, quantities=quantities, settings=settings), shown)
            recorder.parts.remove()
            save_figure(load(written["output"]).plot(), written["figure"])
        show(result.lines, result.summary, self.as_json, written)
        if reason := result.summary["stopped_by"]:
            raise InputError(f"{reason} The run ended there, and the result holds the shots before it.")


def streaking(
    live: Live,
    ring: RingOptions,
    model: ModelName = "default",
    analysis: Annotated[
        Literal["restore", "pulses"], Option(help="What to work out for every shot.")
    ] = "restore",
    device: options.Device = "cpu",
) -> None:
    """Restore shots as they arrive, with a page that shows the ring's health and the pulse."""
    from felsight.io.layout import Wanted
    from felsight.io.traces import split_traces
    from felsight.live.views import StreakingView
    from felsight.streaking.api.pulses import PulseOptions
    from felsight.streaking.api.restore import RestoreOptions

    failed = ring.keywords()["failed"]
    restore = RestoreOptions(model, ring.instrument, ring.find_failed, ring.monitor, device).plan(failed)
    instrument = restore.ring
    view = StreakingView(restore.restorer, knows_laser=bool(ring.instrument))
    spacing = instrument.pulse_spacing_samples

    def cut(batch: "Batch") -> "Batch":
        return split_traces(batch, instrument.pulses_per_trace, spacing) if spacing else batch

    pulses = PulseOptions(find_failed=ring.find_failed, monitor=ring.monitor)
    plan: Plan = restore if analysis == "restore" else pulses.plan(ring.instrument, failed)
    shown = "restored" if analysis == "restore" else "profile"
    live.follow(
        plan,
        Wanted(instrument.shape),
        view,
        shown,
        f"streaking {analysis}",
        [ring.instrument],
        [ring.monitor],
        cut,
    )


@dataclass(frozen=True)
class _OnceShapeIsKnown:
    """Masks and rings are read for the frames' shape, which a stream tells only with its first message."""

    build: Callable[[tuple[int, ...]], "ContrastPlan"]

    def lead_shots(self, shape: tuple[int, ...]) -> int:
        from felsight.xpfs.counting.analysis import PhotonsPlan

        return PhotonsPlan().lead_shots(shape)

    def prepare(self, first: "Batch") -> "Analysis":
        return self.build(first.data.shape[1:]).prepare(first)


def xpfs(live: Live, counting: CountingOptions, where: RegionOptions) -> None:
    """Measure contrast as frames arrive, with a page that shows it converge."""
    from felsight.core.devices import check_device
    from felsight.io.layout import Wanted
    from felsight.live.views import XpfsView
    from felsight.xpfs.api import contrast, photons
    from felsight.xpfs.physics.presets import load_readout

    check_device(counting.device)
    if counting.detector:
        load_readout(counting.detector)
    files = counting.good_pixels, counting.bad_pixels, where.regions, where.flatfield, where.poni
    for path in files:
        if path and not Path(str(path).partition("::")[0]).exists():
            raise InputError(f"{path} does not exist.")
    given = counting.keywords()
    detector = given.pop("detector")
    how, regions = photons.CountingOptions(**given), contrast.RegionOptions(**where.keywords())
    plan = _OnceShapeIsKnown(lambda shape: regions.plan(how.plan(detector, shape), shape))
    live.follow(plan, Wanted(), XpfsView(), "beta", "xpfs contrast", [*files, detector])


def rehearse(job: str, run: Path, instrument: Path, port: int, max_shots: int | None, as_json: bool) -> None:
    """Replay a run at 120 Hz on loopback, and follow it."""
    import queue
    import threading

    from felsight.io.layout import Wanted
    from felsight.io.run import open_run
    from felsight.live.replay import replay

    stop, address = threading.Event(), queue.Queue[str]()
    sender = threading.Thread(
        target=replay,
        args=(open_run([run], Wanted()), "lclstream://127.0.0.1:0", 120, True, stop, address.put),
    )
    sender.start()
    try:
        live = Live(address.get(timeout=30), max_shots=max_shots, port=port, as_json=as_json)
        if job == "streaking":
            streaking(live, RingOptions(instrument))
        else:
            xpfs(live, CountingOptions("paper"), RegionOptions())
    finally:
        stop.set()
        sender.join()
