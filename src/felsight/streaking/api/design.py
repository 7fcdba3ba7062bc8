"""Compare candidate rings on simulated shots."""

from collections.abc import Mapping
from itertools import product
from pathlib import Path

import numpy as np

from felsight.core.errors import InputError
from felsight.core.findings import Axis, Findings, Quantities, Quantity
from felsight.core.outputs import claimed_if_named
from felsight.core.progress import progress
from felsight.options.functions import command
from felsight.options.streaking_simulation import DesignOptions, Rings
from felsight.run.result import Result
from felsight.run.tables import write_csv
from felsight.streaking.api.ranges import ends
from felsight.streaking.api.ring import as_instrument
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.training.design import Losses, losses
from felsight.streaking.training.resolving import DurationScores, scores

_LOSSES = {
    "image_error": "Relative squared error of the image",
    "kick_error_ev": "Mean kick error in eV",
    "profile_error": "Misplaced share of the time profile",
}
# By their field in `DurationScores`: the quantity's name, and its title.
_SCORES = {
    "rms_duration_error": ("rms_duration_error", "Median relative error of the rms duration"),
    "rms_duration_coverage": ("rms_duration_coverage", "Share of its 90% intervals that hold"),
    "duration_coverage": ("duration_coverage", "Share of the FWHM's 90% intervals that hold"),
    "trusted": ("trusted_share", "Share of shots that are trusted"),
    "kick_error_ev": ("median_kick_error_ev", "Median kick error in eV"),
    "upper_limit_fs": ("upper_limit_fs", "Median upper limit in fs on the FWHM of a very short pulse"),
    "same_shots_error": ("error_on_pacman_shots", "The rms duration's error on the shots that PACMAN got"),
    "pacman_error": ("pacman_error", "PACMAN's error of the rms duration"),
}
# Durations are scored at these multiples of the electrons that were asked for.
_BRIGHTNESS = np.array([0.25, 1, 4])


def _named(rings: Rings) -> dict[str, Instrument]:
    if isinstance(rings, Mapping):
        return {str(name): as_instrument(ring) for name, ring in rings.items()}
    listed = [rings] if isinstance(rings, Instrument | str | Path) else list(rings)
    paths = [
        Path(f"ring {at}" if isinstance(ring, Instrument) else ring) for at, ring in enumerate(listed, 1)
    ]
    distinct = len({path.stem for path in paths}) == len(paths)
    return {
        path.stem if distinct else str(path): as_instrument(ring)
        for path, ring in zip(paths, listed, strict=True)
    }


def _loss_quantities(rings: dict[str, Instrument], lost: list[Losses], ring_axis: Axis) -> Quantities:
    axes, found = (ring_axis, Axis("failed", np.arange(len(lost[0].image_error)))), {}
    for name, title in _LOSSES.items():
        by_shot = np.array([getattr(ring, name) for ring in lost])
        found[name] = Quantity(by_shot.mean(axis=2), title, axes=axes)
        errors = by_shot.std(axis=2) / np.sqrt(by_shot.shape[2])
        found[f"{name}_se"] = Quantity(errors, "Its standard error", axes=axes)
    # Rings differ in their number of tubes, so the shorter rows end in NaN.
    angles, by_tube = np.full((2, len(rings), max(ring.shape[1] for ring in rings.values())), np.nan)
    for row, ring in enumerate(rings.values()):
        angles[row, : ring.shape[1]], by_tube[row, : ring.shape[1]] = ring.angles_deg, lost[row].by_tube
    return found | {
        "tube_angle": Quantity(angles, "Each tube's angle", "deg", axes=(ring_axis, None)),
        "tube_error": Quantity(by_tube, "Error left in a tube that failed", axes=(ring_axis, None)),
    }


def _score_quantities(scored: list[DurationScores], axes: tuple[Axis, ...]) -> Quantities:
    shape = [len(axis.values) for axis in axes]
    return {
        name: Quantity(np.reshape([getattr(one, field) for one in scored], shape), title, axes=axes)
        for field, (name, title) in _SCORES.items()
    }


def _lines(found: Findings) -> list[str]:
    ring_axis, electrons, kicks = (found.quantities["rms_duration_error"].axis(at) for at in range(3))
    usual, lines = (1, len(kicks.values) // 2), []
    for row, name in enumerate(ring_axis.values):
        image, profile = found["image_error"][row], found["profile_error"][row]
        error, limit = found["rms_duration_error"][row][usual], found["upper_limit_fs"][row][usual]
        lines += [
            f"{name}: with {len(image) - 1} failed, the image error goes from {image[0]:.3f} to "
            f"{image[-1]:.3f}, and the misplaced share of the time profile from {profile[0]:.1%} to "
            f"{profile[-1]:.1%}.",
            f"{name}: with {electrons.values[usual[0]]:g} electrons per tube and a kick of "
            f"{kicks.values[usual[1]]:g} eV, rms durations are off by {error:.1%}, and a very short pulse is "
            f"known to be under {limit:.2f} fs.",
        ]
    return lines


@command("streaking design", DesignOptions)
def design(options: DesignOptions) -> Result:
    """Compare candidate rings by the durations they resolve, and by what failed tubes cost.

    Returns
    -------
    Result
        Its `table()` has what failed tubes cost, and its `table("rms_duration_error")` what is resolved.

    Examples
    --------
    >>> streaking.design(["ring-12.toml", "ring-16.toml"], electrons_a_tube=100).table()
    """
    named, kicks = _named(options.rings), ends(options.kick, "--kick")
    if not named:
        raise InputError("Give at least one ring.")
    shots, electrons_a_tube, seed = options.shots, options.electrons_a_tube, options.seed
    ring_axis = Axis("ring", np.array(list(named)))
    electrons = Axis("electrons_a_tube", electrons_a_tube * _BRIGHTNESS)
    kick_axis = Axis("kick", np.unique(np.linspace(*kicks, 3)), "eV")
    cases, each = list(product(electrons.values, kick_axis.values)), shots // 3
    pacman_shots = min(options.pacman_shots, each // 4)
    claim = claimed_if_named(
        options.output, "CSV", options.overwrite, beside={"durations_table": ".durations.csv"}
    )
    with claim as written, progress("Cases", len(named) * len(cases)) as advance:
        lost, scored = [], []
        for ring in named.values():
            lost.append(losses(ring, shots, options.most_failed, electrons_a_tube, kicks, seed))
            for per_tube, kick_ev in cases:
                scored.append(scores(ring, per_tube * ring.shape[1], kick_ev, each, pacman_shots, seed))
                advance(len(scored))
        quantities = _loss_quantities(named, lost, ring_axis) | _score_quantities(
            scored, (ring_axis, electrons, kick_axis)
        )
        result = Result.of(Findings(quantities, lines=_lines(Findings(quantities))), "image_error")
        table, durations = result.table(), result.table("rms_duration_error")
        result.summary.update(table.to_dict("list") | {"durations": durations.to_dict("list")})
        if written:
            write_csv(written.path, table)
            write_csv(written.written["durations_table"], durations)
            result.write_side_files(written)
    return result
