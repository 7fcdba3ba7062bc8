"""The options that say how photons are counted, and in which regions."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from felsight.cli import options
from felsight.core.errors import InputError

if TYPE_CHECKING:
    from felsight.core.arrays import BoolArray, FloatArray
    from felsight.xpfs.counting.analysis import PhotonsPlan
    from felsight.xpfs.visibility.analysis import ContrastPlan

Estimator = Annotated[
    Literal["corrected", "raw", "paper"],
    Option(help="raw leaves the counter's distortion in; paper is the paper's own, with no corrections."),
]
GroupStep = Annotated[float | None, Option(min=0, help="Round the grouping value to multiples of this.")]


def read_masks(
    good_pixels: Path | None, bad_pixels: Path | None, shape: tuple[int, ...]
) -> "BoolArray | None":
    from felsight.io.run import read_image

    good = read_image(good_pixels, shape, "mask") > 0 if good_pixels else None
    return (
        good
        if bad_pixels is None
        else (read_image(bad_pixels, shape, "mask") == 0) & (True if good is None else good)
    )


@dataclass(frozen=True)
class CountingOptions:
    detector: Annotated[
        str | None,
        Option(help="Detector file, paper, or a readout preset.", show_default="calibrate from the input"),
    ] = None
    cell_px: options.Bin = None
    method: Annotated[
        Literal["network", "unet", "droplet", "counts"] | None,
        Option(help="counts takes a photon-counting detector's numbers as they are.", show_default="network"),
    ] = None
    model: Annotated[
        str | None, Option(help="A model folder.", show_default="the shipped one that suits")
    ] = None
    good_pixels: options.GoodPixels = None
    bad_pixels: options.BadPixels = None
    ensemble: Annotated[bool, Option("--ensemble", help="Also run the model's ten snapshots.")] = False
    device: options.Device = "cpu"

    @property
    def files(self) -> list[Path | None]:
        return [Path(self.detector) if self.detector else None, self.good_pixels, self.bad_pixels]

    def plan(self, shape: tuple[int, ...]) -> "PhotonsPlan":
        from felsight.xpfs.counting.analysis import PhotonsPlan
        from felsight.xpfs.physics.presets import load_readout

        detector = load_readout(self.detector) if self.detector else None
        good = read_masks(self.good_pixels, self.bad_pixels, shape)
        return PhotonsPlan(
            detector, self.cell_px, self.method, self.model, good, self.ensemble, device=self.device
        )


@dataclass(frozen=True)
class RegionOptions:
    regions: Annotated[
        Path | None, Option(help="Label image; 0 is unused.", show_default="the whole frame")
    ] = None
    flatfield: Annotated[Path | None, Option(help="Each pixel's relative sensitivity.")] = None
    q: Annotated[str | None, Option("--q", help="Ring centres in 1/Å, as in 0.003,0.004.")] = None
    dq: Annotated[float | None, Option(help="Half-width of each ring in 1/Å.")] = None
    poni: Annotated[Path | None, Option(help="pyFAI geometry for the rings.")] = None
    centre: Annotated[str | None, Option(help="Beam centre as row,column in pixels, from 0.")] = None
    distance_mm: Annotated[float | None, Option(help="From the sample to the detector.")] = None
    pixel_um: Annotated[float | None, Option(help="Pixel size.", show_default="the detector's")] = None
    energy_kev: Annotated[float | None, Option(help="Photon energy.")] = None
    precision: Annotated[float, Option(min=1e-6, help="Say how many frames this error of β needs.")] = 0.02

    @property
    def files(self) -> list[Path | None]:
        return [self.regions, self.flatfield, self.poni]

    def _q_map(self, shape: tuple[int, ...], pixel_um: float | None) -> "FloatArray":
        from felsight.xpfs.visibility import q_rings as rings

        if self.poni and not (self.centre or self.distance_mm or self.pixel_um or self.energy_kev):
            return rings.q_from_poni(self.poni, shape)
        if self.poni or not (self.centre and self.distance_mm and pixel_um and self.energy_kev):
            raise InputError(
                "Rings need either --poni, or all of --centre, --distance-mm, --pixel-um and --energy-kev."
            )
        row, column = options.numbers(self.centre, "--centre", (2,))
        return rings.q_from_centre(shape, (row, column), self.distance_mm, pixel_um, self.energy_kev)

    def plan(self, photons: "PhotonsPlan", shape: tuple[int, ...]) -> "ContrastPlan":
        from felsight.io.run import read_image
        from felsight.xpfs.visibility.analysis import ContrastPlan
        from felsight.xpfs.visibility.q_rings import ring_labels

        labels = read_image(self.regions, shape, "label image") if self.regions else None
        centres = options.numbers(self.q, "--q")
        if any((centres, self.dq, self.poni, self.centre, self.distance_mm, self.pixel_um, self.energy_kev)):
            if self.regions or not centres or not self.dq:
                raise InputError("Rings need --q and --dq, and take the place of --regions.")
            labels = ring_labels(
                self._q_map(shape, self.pixel_um or getattr(photons.detector, "pixel_um", None)),
                centres,
                self.dq,
            )
        flatfield = read_image(self.flatfield, shape, "flat field") if self.flatfield else None
        return ContrastPlan(photons, labels, flatfield, tuple(centres), precision=self.precision)
