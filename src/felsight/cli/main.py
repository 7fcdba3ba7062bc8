"""Run the `felsight` command, and turn its errors into messages and exit codes."""

import atexit
import gc
import shlex
import sys

import click

from felsight.cli.commands import CommandGroup
from felsight.core.calls import COMMAND_LINE, holding
from felsight.core.errors import InputError, Resumable
from felsight.run.launch import share_or_go_on

_OBJECTS_BETWEEN_COLLECTIONS = 50_000

app = CommandGroup(
    help="Turn noisy X-ray free-electron-laser shots into physics.",
    commands=[
        CommandGroup("streaking", help="Analyse angular streaking on a ring of time-of-flight tubes."),
        CommandGroup("xpfs", help="Analyse speckle for X-ray photon fluctuation spectroscopy."),
    ],
    context_settings={"max_content_width": 110},
)
click.version_option(package_name="felsight", message="felsight %(version)s")(app)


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
