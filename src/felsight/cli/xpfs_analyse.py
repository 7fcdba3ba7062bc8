"""felsight xpfs photons and contrast"""

from dataclasses import replace
from typing import Annotated

from typer import Option

from felsight.cli.files import Files
from felsight.cli.xpfs_options import CountingOptions, Estimator, GroupStep, RegionOptions
from felsight.core.errors import InputError


def photons(
    files: Files,
    counting: CountingOptions,
    keep_cosmic_rays: Annotated[
        bool, Option("--keep-cosmic-rays", help="Count small, very bright blobs as photons too.")
    ] = False,
) -> None:
    """Count the photons in each cell of each frame."""
    from felsight.io.layout import Wanted
    from felsight.xpfs.figures import photons_figure

    run = files.open(Wanted())
    plan = replace(counting.plan(run.shape), keep_cosmic_rays=keep_cosmic_rays)
    files.analyse(plan, run, "photons", photons_figure, counting.files)


def contrast(
    files: Files,
    counting: CountingOptions,
    where: RegionOptions,
    estimator: Estimator = "corrected",
    group_by: Annotated[
        str | None, Option(help="Give a contrast for each value of this per-shot value.")
    ] = None,
    group_step: GroupStep = None,
) -> None:
    """Measure the speckle contrast of each region."""
    from felsight.io.layout import Wanted
    from felsight.xpfs.figures import contrast_figure
    from felsight.xpfs.visibility.analysis import Grouping

    if group_step and not group_by:
        raise InputError("--group-step needs --group-by.")
    run = files.open(Wanted(), [group_by])
    plan = replace(
        where.plan(counting.plan(run.shape), run.shape),
        estimator=estimator,
        grouping=Grouping(group_by, group_step),
    )
    files.analyse(plan, run, "beta", contrast_figure, counting.files + where.files)
