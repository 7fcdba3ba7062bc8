"""The figure of retrieved pulses."""

from matplotlib.figure import Figure

from felsight.core.figures import panels
from felsight.core.findings import Findings
from felsight.streaking.figures.shots import chosen_shot, draw_ring, draw_shot


def draw(result: Findings, shot: int | None) -> Figure:
    figure, axes = panels(2, 3)
    shot, measured = chosen_shot(result, shot)
    row, spectrogram = result.row_of(shot), result.quantities["spectrogram"]
    energy, time = spectrogram.axis(0), spectrogram.axis(1)
    if measured is None:
        axes[0].set_visible(False)
    else:
        draw_shot(axes[0], measured, energy, f"Shot {shot}: kick {result['kick'][row]:.1f} eV")
    axes[1].pcolormesh(time.values, energy.values, spectrogram.data[row], cmap="magma")
    axes[1].set(
        title="Spectrogram", xlabel="Time in the laser period (fs)", ylabel=f"Energy ({energy.units})"
    )
    axes[2].plot(time.values, result.quantities["profile"].data[row])
    title = (
        f"FWHM {result['duration'][row]:.1f} fs" if result["trusted"][row] else "Flagged: not to be trusted"
    )
    axes[2].set(title=title, xlabel="Time in the laser period (fs)", ylabel="Signal")
    for panel, name, title in ((axes[3], "kick", "All shots"), (axes[4], "duration", "Unflagged shots")):
        histogram = result.quantities[f"{name}_histogram"]
        assert histogram.axes[0]
        panel.hist(histogram.axes[0].values, 40, weights=histogram.data)
        panel.set(title=title, xlabel=f"{name.title()} ({histogram.axes[0].units})", ylabel="Shots")
    draw_ring(axes[5], result)
    return figure
