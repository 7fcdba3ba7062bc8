"""Serve a recorded run as a stream."""

from collections.abc import Iterator
from contextlib import suppress

from felsight.core.batch import Batch, Source
from felsight.io.run import open_run
from felsight.io.shot_axes import Wanted
from felsight.live.sender import listening, message_shots
from felsight.options.functions import command
from felsight.options.general import ReplayOptions


def _messages(source: Source, size: int, loop: bool) -> Iterator[Batch]:
    while True:
        has_shots = False
        for start in range(0, source.shots, size):
            batch = source.read(start, min(start + size, source.shots))
            if len(batch):
                has_shots = True
                yield batch
        if not (loop and has_shots):
            return


@command("replay", ReplayOptions)
def replay(options: ReplayOptions) -> int:
    """Serve a recorded or simulated run as a stream, until its end or Ctrl-C.

    Returns
    -------
    int
        The number of shots that were sent.

    Examples
    --------
    >>> live.replay("frames.h5", rate=120, url="lclstream://127.0.0.1:5555")
    """
    rate = options.rate
    values = [options.value] if isinstance(options.value, str) else options.value or ()
    # Shots of either instrument are arrays of two or three axes, which go out as they are.
    run = open_run(options.inputs, Wanted(), options.dataset, values)
    with listening(options.url) as sender, suppress(KeyboardInterrupt):
        print(f"Serving {run.shots:,} shots at {rate:g} Hz on {sender.url}", flush=True)
        sender.send(_messages(run, message_shots(run.shape, rate), options.loop), rate)
    return sender.sent
