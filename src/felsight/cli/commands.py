"""Each command names the Python function that it runs, and prints what that returns."""

import json
from operator import attrgetter
from typing import Any, NamedTuple

import click

import felsight
from felsight.cli.flags import DeclaredCommand
from felsight.core.errors import EndedEarly
from felsight.options import general, streaking, streaking_simulation, xpfs, xpfs_simulation
from felsight.options.declaring import Options


class Command(NamedTuple):
    # The function's name below `felsight`.
    function: str
    options: type[Options]
    # What is printed afterwards, by a command whose function returns no summary.
    sentence: str = ""


COMMANDS = {
    "": {
        "demo": Command("demo", general.DemoOptions),
        "inspect": Command("inspect", general.InspectOptions),
        "export": Command("export", general.ExportOptions, "Wrote {output}."),
        "plot": Command("plot", general.PlotOptions, "Wrote {output}."),
        "replay": Command("live.replay", general.ReplayOptions, "Sent {answer:,} shots."),
    },
    "streaking": {
        "restore": Command("streaking.restore_in_full", streaking.RestoreOptions),
        "pulses": Command("streaking.pulses", streaking.PulsesOptions),
        "check": Command("streaking.check", streaking.CheckOptions),
        "calibrate": Command("streaking.calibrate", streaking.RingCalibrationOptions),
        "simulate": Command("streaking.simulate", streaking_simulation.RingSimulationOptions),
        "train": Command("streaking.train", streaking_simulation.RestorerTrainingOptions),
        "evaluate": Command("streaking.evaluate", streaking_simulation.RestorerEvaluationOptions),
        "design": Command("streaking.design", streaking_simulation.DesignOptions),
        "live": Command("live.streaking", streaking.LiveStreakingOptions),
    },
    "xpfs": {
        "calibrate": Command("xpfs.calibrate", xpfs.DetectorCalibrationOptions),
        "photons": Command("xpfs.photons_in_full", xpfs.PhotonsOptions),
        "contrast": Command("xpfs.contrast", xpfs.ContrastOptions),
        "dynamics": Command("xpfs.dynamics", xpfs.DynamicsOptions),
        "correlate": Command("xpfs.correlate", xpfs.CorrelateOptions),
        "plan": Command("xpfs.plan", xpfs_simulation.PlanOptions),
        "simulate": Command("xpfs.simulate", xpfs_simulation.SpeckleSimulationOptions),
        "train": Command("xpfs.train", xpfs_simulation.CounterTrainingOptions),
        "evaluate": Command("xpfs.evaluate", xpfs_simulation.CounterEvaluationOptions),
        "live": Command("live.xpfs", xpfs.LiveXpfsOptions),
    },
}


def _show(answer: Any, as_json: bool) -> None:
    """Print a result, or anything else that has `lines` and a `summary`."""
    from felsight.core.findings import jsonable

    written = getattr(answer, "written", {})
    if as_json:
        print(json.dumps(jsonable(answer.summary | written), default=str))
        return
    print("\n".join(answer.lines))
    if written:
        print(f"Wrote {', '.join(map(str, written.values()))}.")


def _built(name: str, command: Command) -> DeclaredCommand:
    def run(as_json: bool = False, **_: Any) -> None:
        given = built.typed_values(click.get_current_context())
        try:
            answer = attrgetter(command.function)(felsight)(**given)
        except EndedEarly as ended:
            _show(ended.result, as_json)
            raise
        if command.sentence:
            print(command.sentence.format(answer=answer, **given))
        else:
            _show(answer, as_json)

    json_flag = click.Option(["as_json", "--json"], is_flag=True, help="Print the summary as JSON.")
    built = DeclaredCommand(
        name, command.options, callback=run, params=[] if command.sentence else [json_flag]
    )
    return built


class CommandGroup(click.Group):
    """A CommandGroup builds each of its commands only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS[self.name or ""], *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command = COMMANDS[self.name or ""].get(cmd_name)
        return _built(cmd_name, command) if command else self.commands.get(cmd_name)
