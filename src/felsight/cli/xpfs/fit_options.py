"""The options that say how a decay is fitted."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from typer import Option

from felsight.cli import options
from felsight.core.calls import Group


def _held(meaning: str) -> Any:
    return Option(help=f"Hold {meaning}.", show_default="fitted", rich_help_panel="The fit")


def _of_fit(help_text: str) -> Any:
    return Option(help=help_text, rich_help_panel="The fit")


@dataclass(frozen=True)
class FitOptions(Group):
    decay: Annotated[
        Literal["stretched", "plateau", "two-step"],
        _of_fit("plateau stops short of zero; two-step has a fast step before the stretched one."),
    ] = "stretched"
    stretch: Annotated[float | None, _held("the exponent γ")] = None
    plateau: Annotated[float | None, _held("the height of f's plateau")] = None
    beta0: Annotated[float | None, _held("the contrast at zero exposure or lag")] = None
    beta1: Annotated[float | None, _held("the first pulse's own β")] = None
    beta2: Annotated[float | None, _held("the second pulse's own β")] = None
    overlap: Annotated[float | None, _held("the overlap of the two pulses")] = None
    baseline: Annotated[float | None, _held("g2 after the decay, with smooth light divided out")] = None
    share: Annotated[
        str | None, _of_fit("Parameters with one value in all regions, as in beta0,stretch.")
    ] = None
    leave_out: Annotated[str | None, _of_fit("Times to leave out of the fit, as in 2,30.")] = None
    fit_range: Annotated[str | None, _of_fit("The shortest and the longest time to fit, as in 0,100.")] = None

    def keywords(self) -> dict[str, Any]:
        return super().keywords() | {
            "leave_out": options.numbers(self.leave_out, "--leave-out") or None,
            "fit_range": options.numbers(self.fit_range, "--fit-range", (2,)) or None,
        }
