"""Simulate a run for each instrument, analyse it, and set the answers beside the truth."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from felsight import streaking, xpfs
from felsight.core.errors import InputError
from felsight.core.outputs import claimed
from felsight.options.functions import command
from felsight.options.general import DemoOptions
from felsight.run.result import Result

_SHOTS, _ELECTRONS, _FAILED = 256, 1000, (4, 11)
_FRAMES = 800
# A folder with this file in it is the demo's, and what the demo writes there may be replaced.
_MARK = ".felsight-demo"
_WRITTEN = ("ring.toml", "streaking-run.h5", "restored.h5", "xpfs-run.h5", "contrast.h5", "live.h5")


@dataclass(frozen=True, repr=False)
class DemoReport:
    """A DemoReport holds what was found beside what is true, for people and for programs."""

    lines: list[str]
    summary: dict[str, Any]

    def __repr__(self) -> str:
        return "\n".join(self.lines)


def _streaking(folder: Path) -> DemoReport:
    ring = streaking.Instrument(ellipticity=1, rotation="increasing", energy_start_ev=280)
    with claimed(folder / "ring.toml", "TOML", overwrite=True) as output:
        ring.write_toml(output.path)
    shots = folder / "streaking-run.h5"
    run = streaking.simulate(
        _SHOTS, electrons=_ELECTRONS, instrument=ring, failed=_FAILED, seed=1, output=shots, overwrite=True
    )
    found = streaking.restore_in_full(shots, instrument=ring, output=folder / "restored.h5", overwrite=True)
    restored, failed = found["restored"], list(found.summary["failed"])
    raw_rms, restored_rms = (np.sqrt(np.mean((images - run.clean) ** 2)) for images in (run.noisy, restored))
    lines = [
        f"Angular streaking: {_SHOTS} simulated shots of {_ELECTRONS:,} electrons",
        f"  failed detectors   found {failed}, true {list(_FAILED)}",
        f"  electrons per shot restored {restored.sum() / _SHOTS:.0f}, true {run.clean.sum() / _SHOTS:.0f}",
        f"  error per pixel    restored {restored_rms:.2f} electrons rms, raw {raw_rms:.2f}",
    ]
    summary = {"failed": failed, "true_failed": _FAILED, "raw_rms": raw_rms, "restored_rms": restored_rms}
    return DemoReport(lines, summary)


def _xpfs(folder: Path) -> DemoReport:
    light, frames = xpfs.Light(kbar=(0.3, 0.3), modes=2, jitter=0.2), folder / "xpfs-run.h5"
    run = xpfs.simulate(_FRAMES, "paper", light, seed=1, output=frames, overwrite=True)
    found = xpfs.contrast(frames, "paper", output=folder / "contrast.h5", overwrite=True)
    beta, error, true = found.beta[0], found.beta_errors[0], light.beta(xpfs.PAPER.bin)
    lines = [
        f"XPFS: {_FRAMES} simulated frames of 90 × 90 pixels",
        f"  photons per cell   found {found.region_kbar[0]:.3f}, true {run.photons.mean():.3f}",
        f"  contrast β         found {beta:.3f} ± {error:.3f}, true {true:.3f}",
    ]
    return DemoReport(lines, {"beta": beta, "beta_error": error, "true_beta": true})


def _adopt(folder: Path) -> None:
    taken = [folder / name for name in _WRITTEN if (folder / name).exists()]
    if taken and not (folder / _MARK).exists():
        raise InputError(f"{taken[0]} exists and is not from the demo. Choose another folder with -o.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()


@command("demo", DemoOptions)
def demo(options: DemoOptions) -> DemoReport | Result:
    """Simulate a run for each instrument, analyse it, and give the answers beside the truth.

    Returns
    -------
    DemoReport or Result
        The report prints as the command's does. With `live`, it is the result of the live run.

    Examples
    --------
    >>> felsight.demo("my-demo").summary["xpfs"]["beta"]
    """
    folder = Path(options.output)
    _adopt(folder)
    if options.live:
        from felsight.live.rehearsal import rehearse

        return rehearse(options.job, folder, options.port, options.max_shots)
    ring, speckle = _streaking(folder), _xpfs(folder)
    lines = [*ring.lines, *speckle.lines, f"Runs, results and figures are in {folder}."]
    return DemoReport(lines, {"streaking": ring.summary, "xpfs": speckle.summary, "output": folder})
