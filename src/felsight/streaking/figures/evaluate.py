"""The figures of the streaking report."""

import numpy as np
from matplotlib.figure import Figure

from felsight.core.arrays import FloatArray
from felsight.core.figures import literal, panels
from felsight.streaking.figures.shots import draw_shot
from felsight.streaking.physics.instrument import Instrument
from felsight.streaking.restoration.restorer import Restorer
from felsight.streaking.tubes.intake import Shots


def by_position(names: list[str], by_pair: FloatArray) -> Figure:
    figure, axes = panels(1, len(names), 3.8, 3)
    for panel, name, mse in zip(axes, names, by_pair, strict=True):
        panel.plot(range(1, len(mse) + 1), np.diagonal(mse), marker="o")
        panel.set(
            title=literal(name), xlabel="Failed detector", ylabel="MSE", xticks=range(1, len(mse) + 1, 3)
        )
    return figure


def maps(names: list[str], values: FloatArray, rows: str, first_row: int) -> Figure:
    """MSE (model, row, failed detector)."""
    figure, axes = panels(1, len(names), 3.8, 3.2)
    for panel, name, mse in zip(axes, names, values, strict=True):
        drawn = panel.pcolormesh(np.arange(1, mse.shape[1] + 1), first_row + np.arange(len(mse)), mse)
        panel.set(
            title=literal(name), xlabel="Failed detector", ylabel=rows, xticks=range(1, mse.shape[1] + 1, 3)
        )
        figure.colorbar(drawn, ax=panel, label="MSE")
    return figure


def side_by_side(
    restorers: list[Restorer], shots: Shots, instrument: Instrument, hidden: tuple[int, ...]
) -> Figure:
    """The brightest of a user's shots as it is, and with two more detectors hidden."""
    figure, axes = panels(2, len(restorers) + 1, 3.0, 2.9)
    at = int(shots.images.sum(axis=(1, 2)).argmax())
    more = np.isin(np.arange(1, shots.images.shape[2] + 1), hidden)
    for row, failed in zip(axes.reshape(2, -1), (shots.failed[at], shots.failed[at] | more), strict=True):
        image = shots.images[at] * ~failed
        draw_shot(row[0], image, instrument.energy_axis, f"Shot {shots.batch.index[at]}", failed)
        for panel, restorer in zip(row[1:], restorers, strict=True):
            draw_shot(
                panel, restorer(image[None], failed[None])[0][0], instrument.energy_axis, restorer.name[-24:]
            )
    return figure
