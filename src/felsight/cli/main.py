"""The `felsight` command."""


import sys

import typer

from felsight.cli import streaking_train, xpfs_train
from felsight.core.errors import InputError

app = typer.Typer()
streaking, xpfs = typer.Typer(), typer.Typer()
app.add_typer(streaking, name="streaking")
app.add_typer(xpfs, name="xpfs")
streaking.command()(streaking_train.train)
xpfs.command()(xpfs_train.train)


def main() -> None:
    app()
