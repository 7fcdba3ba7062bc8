"""live.replay"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from felsight.core.batch import Batch, Source
from felsight.core.calls import command
from felsight.core.errors import InputError
from felsight.io.run import Shots, open_run
from felsight.io.shot_axes import Wanted
from felsight.live.sender import listening, message_shots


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


@command("replay")
def replay(
    inputs: Shots,
    *,
    rate: float = 120,
    url: str = "lclstream://127.0.0.1:5555",
    dataset: str | None = None,
    value: str | Sequence[str] | None = None,
    loop: bool = False,
) -> int:
    """Serve a recorded run as a stream, until its end or Ctrl-C. Returns how many shots were sent.

    `rate` is in shots a second, and `value` names the per-shot values to send along.
    """
    if not 0 < rate < float("inf"):
        raise InputError(f"The rate must be a positive number of shots a second, not {rate}.")
    # Shots of either instrument are arrays of two or three axes, which go out as they are.
    run = open_run(inputs, Wanted(), dataset, [value] if isinstance(value, str) else value or ())
    with listening(url) as sender, suppress(KeyboardInterrupt):
        print(f"Serving {run.shots:,} shots at {rate:g} Hz on {sender.url}", flush=True)
        sender.send(_messages(run, message_shots(run.shape, rate), loop), rate)
    return sender.sent
