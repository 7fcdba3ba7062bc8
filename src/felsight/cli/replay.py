"""felsight replay"""

from typing import Annotated

from typer import Option

import felsight
from felsight.cli import options


def replay(
    inputs: options.Inputs,
    rate: Annotated[float, Option(min=1e-3, help="Shots a second.")] = 120,
    url: Annotated[
        str, Option(help="lclstream://HOST:PORT or karabo://HOST:PORT to serve.")
    ] = "lclstream://127.0.0.1:5555",
    dataset: options.Dataset = None,
    value: Annotated[list[str] | None, Option(help="A per-shot value to send along. May repeat.")] = None,
    loop: Annotated[bool, Option("--loop", help="Start again at the end, until Ctrl-C.")] = False,
) -> None:
    """Serve a recorded or simulated run as a stream, to rehearse live analysis."""
    sent = felsight.live.replay(inputs, rate=rate, url=url, dataset=dataset, value=value, loop=loop)
    print(f"Sent {sent:,} shots.")
