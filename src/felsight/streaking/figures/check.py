"""Draw the figure of a model's score on a user's own shots."""

import numpy as np
from matplotlib.figure import Figure

from felsight.core.figures import panels
from felsight.core.findings import Findings


def draw(result: Findings, shot: int | None) -> Figure:
    figure, (axes,) = panels(1, 1, 7, 4)
    tubes = np.arange(1, len(result["model_mse"]) + 1)
    axes.bar(tubes - 0.2, result["model_mse"], 0.4, label="model")
    axes.bar(tubes + 0.2, result["mean_mse"], 0.4, label="Mean baseline")
    axes.plot(tubes, result["noise_variance"], "k_", markersize=14, label="noise, which no model can predict")
    verdict = "The model fits" if result.summary["fits"] else "The model does not fit"
    axes.set(title=verdict, xlabel="Hidden detector", ylabel="Mean squared error", xticks=tubes)
    figure.legend(loc="outside lower center", ncols=3)
    return figure
