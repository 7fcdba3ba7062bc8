"""The `felsight` command."""

import errno
import os
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from felsight.cli import (
    demo,
    inspect_file,
    live,
    replay,
    streaking_analyse,
    streaking_calibrate,
    streaking_design,
    streaking_evaluate,
    streaking_simulate,
    streaking_train,
    xpfs_analyse,
    xpfs_calibrate,
    xpfs_dynamics,
    xpfs_evaluate,
    xpfs_simulate,
    xpfs_train,
)
from felsight.cli.options import with_groups
from felsight.core.errors import InputError, needs_extra

_COMMANDS: dict[str, tuple[str, dict[str, Callable[..., None]]]] = {
    "streaking": (
        "Angular streaking: a ring of electron time-of-flight tubes.",
        {
            "restore": streaking_analyse.restore,
            "pulses": streaking_analyse.pulses,
            "check": streaking_analyse.check,
            "live": live.streaking,
            "calibrate": streaking_calibrate.calibrate,
            "simulate": streaking_simulate.simulate,
            "train": streaking_train.train,
            "evaluate": streaking_evaluate.evaluate,
            "design": streaking_design.design,
        },
    ),
    "xpfs": (
        "X-ray photon fluctuation spectroscopy: speckle on an area detector.",
        {
            "calibrate": xpfs_calibrate.calibrate,
            "photons": xpfs_analyse.photons,
            "contrast": xpfs_analyse.contrast,
            "dynamics": xpfs_dynamics.dynamics,
            "live": live.xpfs,
            "simulate": xpfs_simulate.simulate,
            "train": xpfs_train.train,
            "evaluate": xpfs_evaluate.evaluate,
        },
    ),
}

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command("demo")(demo.demo)
app.command("inspect")(inspect_file.inspect)
app.command("replay")(replay.replay)
for _instrument, (_help, _commands) in _COMMANDS.items():
    _group = typer.Typer(no_args_is_help=True, help=_help)
    for _name, _command in _commands.items():
        _group.command(_name)(with_groups(_command))
    app.add_typer(_group, name=_instrument)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"felsight {version('felsight')}")
        raise typer.Exit


@app.callback()
def _felsight(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Turn noisy X-ray free-electron-laser shots into physics."""


def _join_mpi() -> None:
    """Under mpiexec, become rank 0 with the other ranks as workers, and not one copy of the command each."""
    ranks = int(os.environ.get("PMI_SIZE") or os.environ.get("OMPI_COMM_WORLD_SIZE") or 1)
    if ranks > 1 and "mpi4py.futures" not in sys.modules:
        needs_extra("mpi", "mpi4py")
        os.execv(sys.executable, [sys.executable, "-m", "mpi4py.futures", "-m", "felsight", *sys.argv[1:]])


def main(arguments: list[str] | None = None) -> None:
    try:
        _join_mpi()
        app(arguments, prog_name="felsight")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        passing = isinstance(error, ChildProcessError) or error.errno in (
            errno.ENOSPC,
            errno.EDQUOT,
            errno.EFBIG,
        )
        advice = " Finished work is kept: run the same command with --resume." * passing
        print(
            f"Error: {error.strerror or error}{f': {error.filename}' * bool(error.filename)}.{advice}",
            file=sys.stderr,
        )
        sys.exit(1)
