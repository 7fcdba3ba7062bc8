"""From the names that a user gives to the files of one run, in order."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from felsight.core.errors import InputError

FORMATS = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".nxs", ".nx", ".cxi"), "hdf5"),
    **dict.fromkeys((".tif", ".tiff"), "tiff"),
    **dict.fromkeys((".edf", ".cbf"), "fabio"),
    ".npy": "npy",
    ".npz": "npz",
}


def natural_order(name: str) -> list[str | int]:
    """A key that puts frame_2 before frame_10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]


def file_format(path: Path) -> str | None:
    name = re.sub(r"(?<=\.edf|\.cbf)\.(gz|bz2)$", "", path.name.lower())
    return FORMATS.get(Path(name).suffix)


def _in_folder(folder: Path) -> list[Path]:
    files = [path for path in folder.iterdir() if file_format(path) and not path.name.startswith(".")]
    formats = {path.suffix.lower() for path in files}
    if len({file_format(path) for path in files}) != 1:
        found = f"files of several formats ({', '.join(sorted(formats))})" if files else "no data files"
        raise InputError(f"{folder} holds {found}. Name the run's files, as in '{folder}/*.tif'.")
    return files


def run_files(names: Sequence[str | Path]) -> list[Path]:
    """Files, folders and patterns as files in natural order."""
    files: list[Path] = []
    for path in map(Path, names):
        found = _in_folder(path) if path.is_dir() else [path] if path.exists() else glob.glob(str(path))  # noqa: PTH207
        if not found:
            raise InputError(f"{path} does not exist.")
        files += map(Path, found)
    if len({file.resolve() for file in files}) < len(files):
        raise InputError("A file is named twice, and its shots would count twice.")
    return sorted(files, key=lambda path: natural_order(str(path)))
