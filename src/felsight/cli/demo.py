"""felsight demo"""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from felsight.cli import options
from felsight.cli.report import show
from felsight.core.errors import InputError

_FAILED = (4, 11)
_MARKER = "ring.toml"


def _simulate_streaking(folder: Path, shots: int) -> Any:
    from felsight import streaking
    from felsight.io.nexus import write_shots

    ring = streaking.Instrument(ellipticity=1, rotation="increasing", energy_start_ev=280)
    ring.write_toml(folder / _MARKER)
    noise = streaking.Noise(electrons=1000, pulse_height_spread=0.2, background=0.05, electronic=0.1)
    run = streaking.simulate(shots, noise, instrument=ring, failed=_FAILED, seed=1)
    write_shots(folder / "streaking-run.h5", [run.quantities(ring)], {"noise": noise.model_dump()})
    return run, ring


def _simulate_xpfs(folder: Path, frames: int) -> Any:
    from felsight import xpfs
    from felsight.io.nexus import write_shots

    light = xpfs.Light(kbar=(0.3, 0.3), modes=2, jitter=0.2)
    run = xpfs.simulate(frames, "paper", light, seed=1)
    write_shots(folder / "xpfs-run.h5", [run.quantities()], {"light": light.model_dump()})
    return run, light


def _streaking(folder: Path) -> tuple[list[str], dict[str, Any]]:
    import numpy as np

    from felsight import streaking

    run, ring = _simulate_streaking(folder, 256)
    result = streaking.restore_in_full(
        folder / "streaking-run.h5", instrument=ring, output=folder / "restored.h5", overwrite=True
    )
    restored = result["restored"]
    errors = [float(np.sqrt(np.mean((images - run.clean) ** 2))) for images in (run.noisy, restored)]
    lines = [
        "Angular streaking: 256 simulated shots of 1,000 electrons",
        f"  failed detectors   found {list(result.summary['failed'])}, true {list(_FAILED)}",
        f"  electrons a shot   restored {restored.sum(axis=(1, 2)).mean():.0f}, "
        f"true {run.clean.sum(axis=(1, 2)).mean():.0f}",
        f"  error a pixel      restored {errors[1]:.2f} electrons rms, raw {errors[0]:.2f}",
    ]
    return lines, {
        "failed": list(result.summary["failed"]),
        "true_failed": _FAILED,
        "raw_rms": errors[0],
        "restored_rms": errors[1],
    }


def _xpfs(folder: Path) -> tuple[list[str], dict[str, Any]]:
    from felsight import xpfs
    from felsight.xpfs import PAPER

    run, light = _simulate_xpfs(folder, 800)
    found = xpfs.contrast(
        folder / "xpfs-run.h5", PAPER, output=folder / "contrast.h5", overwrite=True
    ).summary
    beta, error, true = found["beta"][0], found["beta_errors"][0], light.beta(PAPER.bin)
    lines = [
        "XPFS: 800 simulated frames of 90 × 90 pixels",
        f"  photons a cell     found {found['region_kbar'][0]:.3f}, true {run.photons.mean():.3f}",
        f"  contrast β         found {beta:.3f} ± {error:.3f}, true {true:.3f}",
    ]
    return lines, {"beta": beta, "beta_error": error, "true_beta": true}


def demo(
    output: Annotated[
        Path, Option("--output", "-o", help="A folder for the runs, results and figures.")
    ] = Path("felsight-demo"),
    live: Annotated[
        bool, Option("--live", help="Replay a simulated run and analyse it live, with its page.")
    ] = False,
    job: Annotated[Literal["streaking", "xpfs"], Option(help="Which instrument --live shows.")] = "streaking",
    port: Annotated[int, Option(min=0, max=65535, help="Of the live page.")] = 8050,
    max_shots: Annotated[int | None, Option(min=1, help="Stop the live demo after this many.")] = None,
    as_json: options.Json = False,
) -> None:
    """Simulate a run for each instrument, analyse it, and print the answers beside the truth."""
    ours = output / ".felsight-demo"
    names = (
        "streaking-run.h5",
        "xpfs-run.h5",
        "restored.h5",
        "restored.png",
        "contrast.h5",
        "contrast.png",
        _MARKER,
    )
    if taken := [name for name in names if (output / name).exists() and not ours.exists()]:
        raise InputError(
            f"{output / taken[0]} exists and is not from the demo. Choose another folder with -o."
        )
    output.mkdir(parents=True, exist_ok=True)
    ours.touch()
    if live:
        from felsight.cli.live import rehearse

        (_simulate_streaking if job == "streaking" else _simulate_xpfs)(output, 2048)
        rehearse(job, output / f"{job}-run.h5", output / _MARKER, port, max_shots, as_json)
        return
    (streaking_lines, streaking), (xpfs_lines, xpfs) = _streaking(output), _xpfs(output)
    lines = [*streaking_lines, *xpfs_lines, f"Runs, results and figures are in {output}."]
    show(lines, {"streaking": streaking, "xpfs": xpfs, "output": output}, as_json)
