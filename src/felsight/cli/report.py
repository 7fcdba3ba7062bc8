"""What commands print: a progress bar, and a short summary."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from felsight.core.errors import InputError


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the amount done so far. The bar shows only on a terminal."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done: bar.update(task, completed=done)


def figure_beside(output: Path, overwrite: bool) -> Path:
    """Where a result's figure goes.

    One of ours that has lost its result may be replaced; another picture may not.
    """
    from felsight.core.figures import SIGNATURE

    figure = (
        output.with_suffix(".png")
        if output.suffix.lower() in (".h5", ".nxs", ".hdf5")
        else Path(f"{output}.png")
    )
    if figure.exists() and not overwrite and SIGNATURE.encode() not in figure.read_bytes()[:200]:
        raise InputError(f"{figure} exists. Choose another name with -o, or add --overwrite.")
    return figure


def show(
    lines: list[str], summary: dict[str, Any], as_json: bool, written: dict[str, Path] | None = None
) -> None:
    if as_json:
        from felsight.core.result import plain

        print(json.dumps(plain(summary | (written or {})), default=str))
    else:
        print("\n".join(lines + [f"Wrote {', '.join(map(str, (written or {}).values()))}."] * bool(written)))
