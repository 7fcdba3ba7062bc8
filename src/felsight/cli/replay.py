"""felsight replay"""

from typing import Annotated

from typer import Option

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
    from felsight.io.layout import Wanted
    from felsight.io.run import open_run
    from felsight.live import replay as server

    # Shots of either instrument are arrays of two or three axes, which go out as they are.
    run = open_run(inputs, Wanted(), dataset, value or ())

    def announce(address: str) -> None:
        print(f"Serving {run.shots:,} shots at {rate:g} Hz on {address}", flush=True)

    print(f"Sent {server.replay(run, url, rate, loop, listening=announce):,} shots.")
