"""The `felsight` command."""

import atexit
import gc
import shlex
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from felsight.cli import demo, inspect_file, live, replay, results, streaking, xpfs
from felsight.core.calls import COMMAND_LINE, holding, with_groups
from felsight.core.errors import InputError, Resumable
from felsight.run.launch import share_or_go_on

_OBJECTS_BETWEEN_COLLECTIONS = 50_000

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for _command in (demo.demo, inspect_file.inspect, results.export, results.plot, replay.replay):
    app.command()(with_groups(_command))
for _name, _instrument, _live in (("streaking", streaking, live.streaking), ("xpfs", xpfs, live.xpfs)):
    _group = typer.Typer(no_args_is_help=True, help=_instrument.__doc__)
    for _command in _instrument.COMMANDS:
        _group.command()(with_groups(_command))
    _group.command("live")(with_groups(_live))
    app.add_typer(_group, name=_name)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"felsight {version('felsight')}")
        raise typer.Exit


@app.callback()
def _felsight(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Turn noisy X-ray free-electron-laser shots into physics."""


def _spare_the_collector() -> None:
    """Imports make many lasting objects, and searching them for garbage takes a sixth of a small job."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        arguments = sys.argv[1:]
        _spare_the_collector()
    try:
        share_or_go_on(arguments)
        with holding(COMMAND_LINE, shlex.join(["felsight", *arguments])):
            app(arguments, prog_name="felsight")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        message = f"Error: {error.strerror or error}"
        if error.filename:
            message += f": {error.filename}"
        if isinstance(error, Resumable):
            message += ". Finished work is kept: run the same command with --resume"
        print(f"{message}.", file=sys.stderr)
        sys.exit(1)
