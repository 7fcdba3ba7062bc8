"""felsight xpfs calibrate"""

from pathlib import Path
from typing import Annotated

from typer import Option

from felsight.cli import options
from felsight.cli.report import figure_beside, show
from felsight.core.errors import InputError

_MOST_PIXELS, _MOST_FRAMES = 1 << 26, 2048


def calibrate(
    inputs: options.Inputs,
    output: options.Output,
    dark: Annotated[
        Path | None, Option(help="Frames without beam, for each pixel's pedestal and noise.")
    ] = None,
    dataset: options.Dataset = None,
    dark_dataset: Annotated[
        str | None, Option(help="The stack in --dark.", show_default="as --dataset")
    ] = None,
    keep: options.Keep = None,
    preset: Annotated[str | None, Option(help="epix100, jungfrau or pnccd: the detector's banks.")] = None,
    common_mode: Annotated[
        str | None, Option(help="none, or any of banks,rows,columns.", show_default="what the frames show")
    ] = None,
    bank: Annotated[str | None, Option(help="A bank's rows,columns.", show_default="a whole panel")] = None,
    gain_map: Annotated[Path | None, Option(help="Each pixel's relative ADU a photon.")] = None,
    good_pixels: options.GoodPixels = None,
    bad_pixels: options.BadPixels = None,
    cell_px: options.Bin = None,
    workers: Annotated[int, Option(min=1, help="Accepted as elsewhere; the fit uses one process.")] = 1,
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Find pedestal, noise, ADU a photon and charge-cloud widths from your own frames."""
    import math

    from felsight.core.atomic import check_outputs
    from felsight.core.figures import save_figure
    from felsight.core.lead import spread_shots
    from felsight.io.layout import Wanted
    from felsight.io.names import file_format
    from felsight.io.run import open_run, read_image
    from felsight.xpfs.api.photons import read_masks
    from felsight.xpfs.calibration import constants as calibration
    from felsight.xpfs.figures.calibrate import calibration_figure
    from felsight.xpfs.physics.detector import Readout
    from felsight.xpfs.physics.presets import load_readout

    run = open_run(inputs, Wanted(), dataset, keep=keep or ())
    named = dark_dataset or (dataset if dark and file_format(dark) in (None, "hdf5", "npz") else None)
    darks = open_run([dark], Wanted(), named).without_beam_flags() if dark else None
    used = [*run.files, *(darks.files if darks else []), gain_map, good_pixels, bad_pixels]
    check_outputs([output, output.with_suffix(".maps.npz")], used, overwrite)
    figure = figure_beside(output, overwrite)
    values = (
        load_readout(preset).model_dump(include=set(Readout.model_fields), exclude_unset=True)
        if preset
        else {}
    )
    if common_mode:
        values["common_mode"] = [] if common_mode == "none" else common_mode.replace(" ", "").split(",")
    if bank:
        values["bank_px"] = options.whole_numbers(bank, "--bank", (2,))
    count = max(2, min(_MOST_PIXELS // math.prod(run.shape), _MOST_FRAMES))
    frames, good = spread_shots(run, count), read_masks(good_pixels, bad_pixels, run.shape)
    if frames.kind == "photons":
        raise InputError("These are lists of photons, already counted, so they need no calibration.")
    if "good_pixels" in frames.context:
        good = frames.context["good_pixels"] & (True if good is None else good)
    found = calibration.calibrate(
        frames.data,
        spread_shots(darks, max(count, 32)).data if darks else None,
        Readout.checked(values, "The readout"),
        good,
        read_image(gain_map, run.shape, "gain map") if gain_map else None,
    )
    detector = found.detector.model_copy(update={"bin": cell_px or 1})
    detector.write(output)
    save_figure(calibration_figure(found), figure)
    lines = [f"From {len(frames):,} frames: {detector.describe()}."]
    if detector.common_mode:
        lines.append(f"Common mode is removed by {', '.join(detector.common_mode)}.")
    if detector.maps:
        lines.append(
            f"Per-pixel constants, with {(~detector.maps.good).sum():,} bad pixels, "
            f"are in {output.with_suffix('.maps.npz')}."
        )
    show(lines, detector.record | {"frames": len(frames)}, as_json, {"output": output, "figure": figure})
