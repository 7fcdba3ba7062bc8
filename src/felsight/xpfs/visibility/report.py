"""A contrast measurement as quantities, a summary and a table for people."""

from typing import Any

import numpy as np
from scipy import stats

from felsight.core.analysis import Sums
from felsight.core.arrays import FloatArray
from felsight.core.findings import Axis, Findings, Quantities, Quantity, flattened
from felsight.xpfs.visibility.measurement import Measurement
from felsight.xpfs.visibility.profile import LEVEL_SHARES
from felsight.xpfs.visibility.regions import Regions

FEW_PAIRS = 25
_MOST_LINES = 40


def as_contrast(beta: FloatArray, error: FloatArray) -> tuple[FloatArray, FloatArray]:
    """C = √β, and half the range of C over β ± error, which stays finite where β is near or below zero."""
    centre = beta.clip(0)
    return np.sqrt(centre), (np.sqrt(centre + error) - np.sqrt((centre - error).clip(0))) / 2


def region_axis(regions: Regions, q: tuple[float, ...]) -> Axis:
    return Axis("q", np.array(q), "1/angstrom") if q else Axis("region", regions.labels)


def _distribution(found: Measurement, sums: Sums, regions: Regions, axis: Axis) -> Quantities:
    """P(k) as measured, and as negative binomials of the raw β give it over the run's spread of k̄."""
    seen = sums["histogram"][:, : max(np.flatnonzero(sums["histogram"].any(axis=0)).max() + 2, 4)].astype(
        float
    )
    cells = (sums["shots"] * regions.cells).clip(1)
    seen[:, 0] = cells - seen.sum(axis=1)
    counts = np.arange(seen.shape[1])
    weights = np.nan_to_num(found.raw_error**-2.0)
    modes = 1 / ((np.nan_to_num(found.raw) * weights).sum(axis=0) / weights.sum(axis=0).clip(1e-30)).clip(
        1e-4
    )
    fit = np.zeros(seen.shape)
    for kbar, frames in zip(found.by_kbar[0], found.level_frames / sums["shots"], strict=True):
        success = 1 / (1 + kbar[:, None] * found.levels / modes[:, None])
        chances = stats.nbinom.pmf(counts, modes[:, None, None], success[..., None])
        fit += frames[:, None] * (LEVEL_SHARES @ chances)
    axes = axis, Axis("photons", counts)
    return {
        "probability": Quantity(
            seen / cells[:, None], "Measured P(k)", axes=axes, errors=np.sqrt(seen) / cells[:, None]
        ),
        "probability_fit": Quantity(fit, "P(k) at the raw β", axes=axes),
    }


def frames_needed(found: Measurement, precision: float) -> FloatArray:
    """More frames to bring the statistical error, or else the shot-noise limit, down to `precision`."""
    with np.errstate(divide="ignore"):
        error = np.where(np.isnan(found.statistical), 1 / np.sqrt(found.pairs), found.statistical)
    return np.ceil(found.frames * ((error / precision) ** 2 - 1)).clip(0)


def _table(
    found: Measurement, regions: Regions, axis: Axis, group: str | None, precision: float
) -> list[str]:
    contrast, contrast_error = as_contrast(found.beta, found.error)
    more = frames_needed(found, precision)
    lines = [f"{group[-12:]:>12} " if group else ""]
    lines[0] += f"{axis.name:>8} {'cells':>9} {'kbar':>8} {'beta':>17} {'contrast':>15} {'raw beta':>9}"
    for at in list(np.ndindex(found.beta.shape))[:_MOST_LINES]:
        line = (
            f"{found.groups[at[0]]:>12g} " * bool(group)
            + f"{axis.values[at[1]]:>8g} {regions.cells[at[1]]:>9,} {found.kbar[at]:>8.3g}"
        )
        if not np.isnan(found.beta[at]):
            line += (
                f" {found.beta[at]:>8.4f} ± {found.error[at]:.4f} {contrast[at]:>7.3f} ± "
                f"{contrast_error[at]:.3f} {found.raw[at]:>9.4f}"
            )
        if found.pairs[at] < FEW_PAIRS or np.isnan(found.beta[at]):
            line += "  too few photon pairs" + ";" * bool(np.isfinite(more[at]))
        if 0 < more[at] < np.inf:
            line += f"  {more[at]:,.0f} more frames for ± {precision:g}"
        lines.append(line)
    return lines + [f"... and {found.beta.size - _MOST_LINES:,} more rows in the result."] * (
        found.beta.size > _MOST_LINES
    )


def report(
    found: Measurement,
    sums: Sums,
    regions: Regions,
    q: tuple[float, ...],
    group: str | None,
    precision: float,
    cell_px: int,
) -> Findings:
    axis = region_axis(regions, q)
    axes = (Axis("group", found.groups), axis) if group else (axis,)

    def quantity(title: str, data: FloatArray, errors: FloatArray | None = None) -> Quantity:
        rows = slice(None) if group else 0
        return Quantity(data[rows], title, axes=axes, errors=None if errors is None else errors[rows])

    quantities = {
        "beta": quantity("β = 1/M", found.beta, found.error),
        "contrast": quantity("C = √β", *as_contrast(found.beta, found.error)),
        "raw_beta": quantity("β before the counter's response is undone", found.raw, found.raw_error),
        "systematic_error": quantity(
            "The part of β's error from the correction and the gain", found.systematic
        ),
        "region_kbar": quantity("Mean photons a cell", found.kbar),
        "pairs": quantity("Photon pairs expected without speckle", found.pairs),
        "frames_needed": quantity(
            f"More frames for a statistical error of {precision:g}", frames_needed(found, precision)
        ),
    }
    summary: dict[str, Any] = {"regions": regions.labels, "cells": regions.cells} | (
        {"groups": found.groups} if group else {}
    )
    lines = _table(found, regions, axis, group, precision)
    if len(found.ensemble):
        contrasts = np.sqrt(found.ensemble.clip(0))
        half = stats.t.ppf(0.975, len(contrasts) - 1) * contrasts.std(axis=0, ddof=1)
        quantities["ensemble_contrast"] = quantity("Median C over the ensemble", np.median(contrasts, axis=0))
        quantities["ensemble_interval"] = quantity("Half-width of the ensemble's 95% t interval", half)
        listed = ", ".join(
            f"{c:.3f} ± {h:.3f}"
            for c, h in zip(np.median(contrasts, axis=0).flat[:8], half.flat[:8], strict=True)
        )
        lines.append(f"Median contrast of {len(contrasts)} snapshots, with its 95% t interval: {listed}.")
    summary |= flattened(quantities)
    size = found.speckle_cells * cell_px
    known = bool(np.nanmax(found.beta / found.error) > 5)
    resolved = known and found.speckle_cells > 0.5
    summary |= {
        "speckle_px": size if resolved else None,
        "cells_cut": int(sums["cut"]),
        "too_few_pairs": quantities["pairs"].data < FEW_PAIRS,
    }
    if known:
        lines.append(
            f"Speckle size: {size:.1f} pixels (FWHM)."
            if resolved
            else "Speckle size: neighbouring cells are not correlated, so it is no larger than a cell."
        )
    if found.late_hot_cells:
        lines.append(f"{found.late_hot_cells:,} cells that turned hot after the first frames were left out.")
    if (np.abs(found.beta - 0.5) > 0.5 + 5 * found.error).any():
        lines.append(
            "A β lies well outside 0 to 1, which no speckle gives. "
            "Check the detector, the mask and the regions."
        )
    if sums["cut"]:
        lines.append(
            f"{int(sums['cut']):,} cells were cut from single frames: "
            "too bright for speckle, saturated, or next to such."
        )
    quantities |= _distribution(found, sums, regions, axis) | {
        "level_kbar": Quantity(found.by_kbar[0], "k̄ of each bin of frames", axes=(axis,)),
        "level_beta": Quantity(
            found.by_kbar[1], "Raw β of each bin of frames", axes=(axis,), errors=found.by_kbar[2]
        ),
        "mean_photons": Quantity(
            np.squeeze(sums["image"] / sums["shots"], 0 if len(sums["image"]) == 1 else ()),
            "Mean photons in the cells used",
            "photons",
            (None, None),
        ),
    }
    return Findings(quantities, summary, lines)
