"""xpfs.evaluate"""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from felsight.core.calls import command
from felsight.core.errors import InputError
from felsight.core.outputs import claimed
from felsight.core.progress import progress
from felsight.learning.model import load_model
from felsight.run.result import Result
from felsight.xpfs.api.counter_report import report_page
from felsight.xpfs.api.photons import as_detector
from felsight.xpfs.counting.counter import PhotonCounter, choose_model
from felsight.xpfs.physics.detector import Detector
from felsight.xpfs.training import evaluation

_BUILT_IN = ("network", "droplet")
# All the frames of one contrast are held at once.
_FRAMES = (2, 50_000)


def _counter(name: str, detector: Detector, cell_px: int) -> PhotonCounter:
    if name == "droplet":
        return PhotonCounter(detector, cell_px)
    if name == "network":
        return PhotonCounter(detector, cell_px, choose_model("network", None, detector, cell_px))
    is_unet = load_model("xpfs", name, _BUILT_IN).card.architecture == "unet"
    return PhotonCounter(
        detector, cell_px, choose_model("unet" if is_unet else "network", name, detector, cell_px)
    )


@command("xpfs evaluate")
def evaluate(
    counters: str | Path | Sequence[str | Path] | None = None,
    *,
    output: str | Path | None = None,
    detector: Detector | str | Path = "paper",
    bin: int | None = None,
    frames: int = 1000,
    seed: int = 1,
    overwrite: bool = False,
) -> Result:
    """Score photon counters on the same fresh simulated frames. `output` is an HTML report to write.

    Each counter is "network", "droplet", or a model's name or folder.
    """
    camera = as_detector(detector)
    cell_px = camera.bin if bin is None else bin
    if not _FRAMES[0] <= frames <= _FRAMES[1] or cell_px < 1 or seed < 0:
        raise InputError(
            f"--frames must be {_FRAMES[0]} to {_FRAMES[1]:,}, --bin 1 or more, and --seed 0 or more."
        )
    given = [
        str(name) for name in ([counters] if isinstance(counters, str | Path) else counters or _BUILT_IN)
    ]
    names = [Path(name).name for name in given]
    chosen = [_counter(name, camera, cell_px) for name in given]
    with claimed(output, "HTML", overwrite) if output else nullcontext() as claim:
        with progress("Sets of frames", evaluation.SETS) as advance:
            found = evaluation.compare(
                chosen, names if len(set(names)) == len(names) else given, frames, seed, advance
            )
        result = Result.of(found, "wrong_cells", written=claim.written if claim else {})
        if claim:
            report_page(result).write(claim.path)
    return result
