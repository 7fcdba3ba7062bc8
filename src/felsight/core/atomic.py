"""Outputs that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from felsight.core.errors import InputError


@contextmanager
def whole_or_nothing(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or a folder, and rename it to `path` if the block succeeds."""
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield scratch
        for file in [scratch] if scratch.is_file() else filter(Path.is_file, scratch.rglob("*")):
            with file.open("r+b") as written:
                os.fsync(written.fileno())
        if scratch.is_dir() and path.is_dir():
            shutil.rmtree(path)
        scratch.replace(path)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path | None], overwrite: bool) -> None:
    """Refuse, before any work, outputs that have no folder or that would replace an input or a result."""
    existing = [file for path in inputs if path and (file := Path(str(path).partition("::")[0])).exists()]
    for output in outputs:
        if not output.parent.is_dir():
            raise InputError(f"The folder {output.parent} does not exist. Create it, or change -o.")
        if not output.exists():
            continue
        if any(output.samefile(path) for path in existing):
            raise InputError(f"{output} is an input of this command. Choose another name with -o.")
        if output.is_dir() and not (output / "card.json").exists() and any(output.iterdir()):
            raise InputError(f"{output} is a folder with other files in it. Choose another name with -o.")
        if not overwrite:
            raise InputError(f"{output} exists. Choose another name with -o, or add --overwrite.")
