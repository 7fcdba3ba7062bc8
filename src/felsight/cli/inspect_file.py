"""felsight inspect"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from felsight.cli import options
from felsight.cli.report import show

_MOST_ARRAYS = 40


def inspect(
    file: Annotated[Path, Argument(help="A file, a folder or a quoted pattern.")],
    dataset: options.Dataset = None,
    as_json: options.Json = False,
) -> None:
    """Show what a file holds, what is missing from it, and the command that would analyse it."""
    from felsight.io.survey import survey

    found = survey(file, dataset)
    lines = [
        f"{name} {shape}"
        for name, shape in sorted(found.arrays.items(), key=lambda item: -len(item[1]))[:_MOST_ARRAYS]
    ]
    lines += [f"... and {len(found.arrays) - _MOST_ARRAYS:,} more arrays."] * (
        len(found.arrays) > _MOST_ARRAYS
    )
    for stack in found.stacks:
        missing = "; ".join(f"{count:,} {reason}" for reason, count in stack["missing"].items())
        total = f"{stack['sum']:,}" if isinstance(stack["sum"], int) else f"{stack['sum']:,.3f}"
        contents = (
            f"{total} hits"
            if stack["kind"] == "hits"
            else f"{stack['masked_pixels']:,} values are masked, and the rest sum to {total}"
        )
        lines += [
            f"\n{stack['dataset'] or file}: {stack['shots']:,} × {stack['shape']} {stack['dtype']}, "
            f"read as {stack['kind']}",
            f"  Missing shots: {missing or 'none found'}.",
            f"  In the first {stack['sampled_shots']:,}: {contents}.",
            f"  {stack['command']}",
        ]
    show(lines, vars(found), as_json)
