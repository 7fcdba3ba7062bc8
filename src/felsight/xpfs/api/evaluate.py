"""Score photon counters on simulated frames."""

from pathlib import Path

from felsight.core.outputs import claimed_if_named
from felsight.core.progress import progress
from felsight.learning.model import load_model
from felsight.options.functions import command
from felsight.options.xpfs_simulation import CounterEvaluationOptions
from felsight.run.result import Result
from felsight.xpfs.api.counter_report import report_page
from felsight.xpfs.api.photons import as_detector
from felsight.xpfs.counting.counter import PhotonCounter, choose_model
from felsight.xpfs.physics.detector import Detector
from felsight.xpfs.training import evaluation

_BUILT_IN = ("network", "droplet")


def _counter(name: str, detector: Detector, cell_px: int) -> PhotonCounter:
    if name == "droplet":
        return PhotonCounter(detector, cell_px)
    if name == "network":
        return PhotonCounter(detector, cell_px, choose_model("network", None, detector, cell_px))
    is_unet = load_model("xpfs", name, _BUILT_IN).card.architecture == "unet"
    return PhotonCounter(
        detector, cell_px, choose_model("unet" if is_unet else "network", name, detector, cell_px)
    )


@command("xpfs evaluate", CounterEvaluationOptions)
def evaluate(options: CounterEvaluationOptions) -> Result:
    """Score photon counters on the same fresh simulated frames.

    Returns
    -------
    Result
        `wrong_cells` holds the share of cells that each counter gets wrong, in each range of k̄.

    Examples
    --------
    >>> xpfs.evaluate(["network", "droplet"], frames=20, output="counters.html").table()
    """
    camera, counters = as_detector(options.detector), options.counters
    given = [
        str(name) for name in ([counters] if isinstance(counters, str | Path) else counters or _BUILT_IN)
    ]
    names = [Path(name).name for name in given]
    chosen = [_counter(name, camera, options.bin or camera.bin) for name in given]
    with claimed_if_named(options.output, "HTML", options.overwrite) as claim:
        with progress("Sets of frames", evaluation.SETS) as advance:
            found = evaluation.compare(
                chosen,
                names if len(set(names)) == len(names) else given,
                options.frames,
                options.seed,
                advance,
            )
        result = Result.of(found, "wrong_cells", written=claim.written if claim else {})
        if claim:
            report_page(result).write(claim.path)
    return result
