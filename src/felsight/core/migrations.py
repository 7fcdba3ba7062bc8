"""Bring what earlier versions stored into today's form, so that the rest of the code knows only that form.

Nothing here changes a user's file, and nothing is made up. So two things have no migration: a figure leaves
out the panel of a measurement that an earlier result lacks, and a restoration network of an earlier design
keeps its own inputs, in `Restorer`. Instrument and detector files need none, because every key that was added
has a default. tests/released holds the files that must go on opening.
"""

from collections.abc import Container
from dataclasses import replace
from pathlib import Path

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.findings import Axis, Findings, Quantities, Quantity

# Results of 0.1.0 do not name their analysis. The first of these quantities that one holds tells which.
_ANALYSIS_BY_QUANTITY = {
    "tau": "xpfs dynamics",
    "beta": "xpfs contrast",
    "frames": "xpfs simulate",
    "photons": "xpfs photons",
    "noisy": "streaking simulate",
    "model_mse": "streaking check",
    "profile": "streaking pulses",
    "restored": "streaking restore",
}
# The group of shots that came through the first branch alone, and the fewest pairs that give a β to fit.
_FIRST_BRANCH, _FEWEST_PAIRS = -1, 25
# A smooth curve takes this many steps from each measured time to the next.
_CURVE_STEPS = 50


def unpacked_snapshots(model: Path) -> list[Path]:
    """Return a model's snapshots where each is a folder, named by the number of its epoch."""
    return [graph.parent for graph in model.glob("snapshots/*/model.onnx") if graph.parent.name.isdecimal()]


def unnamed_analysis(quantities: Container[str]) -> str:
    """Return the command that made a result of 0.1.0, as in "xpfs contrast"."""
    return next((analysis for name, analysis in _ANALYSIS_BY_QUANTITY.items() if name in quantities), "")


def migrated(found: Findings) -> Findings:
    """Return a stored result in today's form."""
    quantities = found.quantities
    analysis = found.settings.get("analysis") or unnamed_analysis(quantities)
    # A scan of 0.1.0 that a later version saved again names its analysis, but still lacks these.
    if analysis == "xpfs dynamics" and "point_values" not in quantities:
        quantities = quantities | _fitted_points(found) | _fitted_curve(found)
    # Results of 0.1.0 keep their summary only as numbers.
    as_numbers = (f"{name}: {value}" for name, value in found.summary.items() if len(f"{name}{value}") < 100)
    lines = found.lines or list(as_numbers)
    return replace(
        found, quantities=quantities, lines=lines, settings=found.settings | {"analysis": analysis}
    )


def _pulse_shares(found: Findings, groups: FloatArray) -> FloatArray:
    """Return ⟨r²⟩, ⟨(1 − r)²⟩ and 2⟨r(1 − r)⟩ by group, from the fit's |f|² = (β − floor) / amplitude.

    They are NaN where the result has no fit that would give them back.
    """
    beta, isf, timed = found.quantities["beta"], found.quantities["isf"], groups >= 0
    beta1, beta2, overlap = (found[name][:, None] for name in ("beta1", "beta2", "overlap"))
    amplitude = np.asarray(beta.errors)[timed].T / np.asarray(isf.errors)
    floor = beta.data[timed].T - amplitude * isf.data
    both = amplitude / (np.sqrt(beta1 * beta2) * overlap)
    # Where the two pulses' β are equal, only the sum of the other two shares is known, and only it matters.
    difference = np.where(beta1 == beta2, np.inf, beta1 - beta2)
    first = (1 - both) / 2 + (floor - (1 - both) * (beta1 + beta2) / 2) / difference
    by_region = np.ma.masked_invalid(np.stack([first, 1 - both - first, both], axis=-1))
    shares = np.where(groups[:, None] == _FIRST_BRANCH, [1.0, 0, 0], [0, 1.0, 0])
    shares[timed] = by_region.mean(axis=0).filled(np.nan)
    return shares


def _fitted_points(found: Findings) -> Quantities:
    """Return the points that a new fit needs, from β by group, whose shared errors are known only in sum."""
    beta, time = found.quantities["beta"], found.quantities["isf"].axis(1)
    groups, systematic = beta.axis(0).values, np.nan_to_num(found["systematic_error"]).T
    values = np.where(found["pairs"] >= _FEWEST_PAIRS, beta.data, np.nan).T
    errors = np.sqrt((np.asarray(beta.errors).T ** 2 - systematic**2).clip(0))
    # The pairs expected give each group's share of the frames, if the light was steady.
    relative = np.nansum(found["pairs"] / np.maximum(found["region_kbar"], 1e-30) ** 2, axis=1)
    frames = np.rint(found.summary["shots"] * relative / relative.sum())
    shares = _pulse_shares(found, groups) if time.name == "delay" else np.zeros((len(groups), 3))
    point = Axis("point", np.arange(len(groups)))
    axes = beta.axis(1), point
    return {
        "point_values": Quantity(values, "β, as it is fitted", axes=axes, errors=errors),
        "point_shifts": Quantity(systematic[None], "Its shift by shared errors", axes=(None, *axes)),
        "point_group": Quantity(groups, "Each point's rounded time", time.units, (point,)),
        "point_nodes": Quantity(groups.clip(0)[:, None], "Its time", time.units, (point, None)),
        "point_weights": Quantity(np.ones((len(groups), 1)), "The weight of that time", axes=(point, None)),
        "point_shares": Quantity(shares, "⟨r²⟩, ⟨(1 − r)²⟩ and 2⟨r(1 − r)⟩", axes=(point, None)),
        "point_frames": Quantity(frames, "Each point's frames", axes=(point,)),
        "point_run": Quantity(np.zeros(len(groups), int), "Each point's run", axes=(point,)),
    }


def _fitted_curve(found: Findings) -> Quantities:
    """Return the one law of 0.1.0 as a smooth line: |f|² = exp(−2 (t/τ)^γ), or its mean over an exposure."""
    regions, time = found.quantities["isf"].axis(0), found.quantities["isf"].axis(1)
    last = len(time.values) - 1
    times = np.interp(np.linspace(0, last, _CURVE_STEPS * last + 1), np.arange(last + 1), time.values)
    tau, stretch = found["tau"][:, None, None], found["stretch"][:, None, None]
    # Within an exposure T, the lag x T has the weight 2 (1 − x).
    x = np.geomspace(1e-6, 1, 400)
    isf = np.exp(-2 * (times[:, None] * x / tau) ** stretch)
    curve = isf[..., -1] if time.name == "delay" else np.asarray(np.trapezoid(2 * (1 - x) * isf, x))
    return {
        "curve": Quantity(curve, "|f|², fitted", axes=(regions, Axis("curve_time", times, time.units))),
        "in_fit": Quantity(np.ones(len(time.values), bool), "Whether the time was fitted", axes=(time,)),
    }
