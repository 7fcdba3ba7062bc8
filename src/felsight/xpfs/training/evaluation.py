"""Photon counters side by side on the same simulated frames, scored as in the paper."""

import time
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from felsight.core.arrays import FloatArray, IntArray
from felsight.core.figures import literal, panels
from felsight.xpfs.counting.counter import Counter
from felsight.xpfs.physics.patches import padded
from felsight.xpfs.simulation.clouds import charge_frames
from felsight.xpfs.simulation.variety import independent_photons
from felsight.xpfs.visibility.likelihood import paper_contrast

RANGES = ((0.025, 0.2), (0.2, 1.0), (1.0, 2.0), (0.025, 2.0), (2.0, 5.0))
CONTRASTS = np.linspace(0.1, 1, 10)
RATE_KBARS, RATE_SIDES = (0.01, 0.03, 0.1, 0.3, 1.0, 2.0, 5.0), (30, 90, 240, 300)
_CLASSES, _KBAR_EDGES = 9, np.geomspace(0.025, 5, 13)


@dataclass(frozen=True)
class Accuracy:
    """Arrays lead with (counter, k̄ range)."""

    # The paper's estimator at each true contrast. The last counter is the true maps.
    contrast: FloatArray
    wrong: FloatArray
    # (true count, counted), with 8 standing for 8 or more.
    confusion: FloatArray
    # The share of wrong cells in bins of k̄, (counter, bin).
    wrong_by_kbar: FloatArray

    @property
    def correlation(self) -> FloatArray:
        return np.apply_along_axis(lambda found: np.corrcoef(CONTRASTS, found)[0, 1], 2, self.contrast)

    @property
    def contrast_error(self) -> FloatArray:
        """Root-mean-square difference from what the true maps give, which leaves out the shot noise."""
        return np.sqrt(((self.contrast - self.contrast[-1]) ** 2).mean(axis=2))


def _frames(
    rng: np.random.Generator, like: Counter, kbars: FloatArray, beta: float, side: int
) -> tuple[FloatArray, IntArray]:
    truth = independent_photons(rng, kbars, np.full(len(kbars), beta), side)
    return padded(charge_frames(rng, truth, like.cell_px, like.detector), like.cell_px), truth


def accuracy(counters: list[Counter], frames: int, seed: int) -> Accuracy:
    """`frames` frames of 30 × 30 cells at each contrast in the lowest range; a fifth as many above."""
    rng, shape = np.random.default_rng(seed), (len(counters) + 1, len(RANGES))
    contrast = np.zeros((*shape, len(CONTRASTS)))
    wrong = np.zeros(shape)
    confusion = np.zeros((*shape, _CLASSES**2))
    by_kbar, seen = np.zeros((shape[0], len(_KBAR_EDGES) - 1)), np.zeros(len(_KBAR_EDGES) - 1)
    for band, (low, high) in enumerate(RANGES):
        for step, true in enumerate(CONTRASTS):
            kbars = rng.uniform(low, high, max(2, frames // 5) if band else frames)
            charge, truth = _frames(rng, counters[0], kbars, true**2, 30)
            seen += np.histogram(kbars, _KBAR_EDGES)[0]
            for at, photons in enumerate([*(counter.from_charge(charge) for counter in counters), truth]):
                missed = (photons != truth).mean(axis=(1, 2))
                contrast[at, band, step] = paper_contrast(photons)
                wrong[at, band] += missed.mean() / len(CONTRASTS)
                by_kbar[at] += np.histogram(kbars, _KBAR_EDGES, weights=missed)[0]
                classes = truth.clip(max=_CLASSES - 1) * _CLASSES + photons.clip(max=_CLASSES - 1)
                confusion[at, band] += np.bincount(classes.ravel(), minlength=_CLASSES**2)
    matrices = confusion.reshape(*shape, _CLASSES, _CLASSES)
    return Accuracy(
        contrast,
        wrong,
        matrices / matrices.sum(axis=-1, keepdims=True).clip(1),
        by_kbar / np.where(seen, seen, np.nan),
    )


def rates(counters: list[Counter], seed: int) -> tuple[FloatArray, FloatArray]:
    """Frames a second on one core: (counter, k̄) at 240 cells a side, and (counter, side) at k̄ = 0.1."""
    rng = np.random.default_rng(seed)

    def measured(kbar: float, side: int) -> list[float]:
        charge, _ = _frames(rng, counters[0], np.full(max(1, 30_000 // side**2), kbar), 0.3, side)
        seconds = np.zeros((4, len(counters)))
        for repeat, at in np.ndindex(seconds.shape):
            start = time.perf_counter()
            counters[at].from_charge(charge)
            seconds[repeat, at] = time.perf_counter() - start
        return list(len(charge) / seconds.min(axis=0))

    return np.transpose([measured(kbar, 240) for kbar in RATE_KBARS]), np.transpose(
        [measured(0.1, side) for side in RATE_SIDES]
    )


def parity_figure(names: list[str], found: Accuracy) -> Figure:
    figure, axes = panels(2, 3)
    for band, (panel, (low, high)) in enumerate(zip(axes, RANGES, strict=False)):
        panel.plot([0, 1], [0, 1], color="black", linewidth=0.5)
        for name, contrast in zip([*names, "true maps"], found.contrast[:, band], strict=True):
            panel.plot(
                CONTRASTS, contrast, "k+" if name == "true maps" else "o", markersize=4, label=literal(name)
            )
        panel.set(title=f"k̄ {low:g} to {high:g}", xlabel="True C", ylabel="Measured C, uncorrected")
    axes[0].legend(fontsize="small")
    axes[5].loglog(np.sqrt(_KBAR_EDGES[1:] * _KBAR_EDGES[:-1]), 100 * found.wrong_by_kbar[:-1].T, marker="o")
    axes[5].set(title="Accuracy", xlabel="k̄", ylabel="Wrong cells (%)")
    return figure


def confusion_figure(names: list[str], found: Accuracy) -> Figure:
    figure, axes = panels(2, len(names), 3.8, 3.6)
    for row, band in zip(axes.reshape(2, -1), (0, 3), strict=True):
        for panel, name, shares in zip(row, names, found.confusion[:, band], strict=False):
            panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
            for true, counted in zip(*np.nonzero(shares >= 0.005), strict=True):
                colour = "white" if shares[true, counted] > 0.5 else "black"
                panel.text(
                    counted,
                    true,
                    f"{100 * shares[true, counted]:.0f}",
                    ha="center",
                    va="center",
                    color=colour,
                    fontsize=8,
                )
            panel.set(
                title="{}, k̄ {:g} to {:g}".format(literal(name), *RANGES[band]),
                xlabel="Counted",
                ylabel="True photons",
            )
    return figure


def rate_figure(names: list[str], by_kbar: FloatArray, by_side: FloatArray, cell_px: int) -> Figure:
    figure, axes = panels(1, 2, 4.6)
    axes[0].loglog(RATE_KBARS, by_kbar.T, marker="o", label=[literal(name) for name in names])
    axes[1].loglog(np.multiply(RATE_SIDES, cell_px), by_side.T, marker="o")
    axes[0].set(title=f"{240 * cell_px} × {240 * cell_px} pixels", xlabel="k̄", ylabel="Frames a second")
    axes[1].set(title="k̄ = 0.1", xlabel="Side of a frame (pixels)", ylabel="Frames a second")
    axes[0].legend(fontsize="small")
    return figure
