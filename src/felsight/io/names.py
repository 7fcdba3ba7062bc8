"""Turn the names that a user gives into the files of one run, each once and in order."""

import glob
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from natsort import natsort_keygen, ns

from felsight.core.errors import InputError
from felsight.io.formats.hdf5_file import open_hdf5
from felsight.io.results.stored import analysis_of, is_result

FORMATS = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".nxs", ".nx", ".cxi"), "hdf5"),
    **dict.fromkeys((".tif", ".tiff"), "tiff"),
    **dict.fromkeys((".edf", ".cbf", ".msk"), "fabio"),
    ".npy": "npy",
    ".npz": "npz",
}
# Masks, and the maps of a detector file. They lie beside a run and are no part of it.
_NEVER_SHOTS = (".msk", ".maps.npz")

# A key that puts frame_2 before frame_10.
natural_order = natsort_keygen(alg=ns.IGNORECASE)


def file_format(path: Path) -> str | None:
    name = re.sub(r"(?<=\.edf|\.cbf)\.(gz|bz2)$", "", path.name.lower())
    return FORMATS.get(Path(name).suffix)


def made_by(path: Path) -> str:
    """Return the analysis whose result this file is, or "" for any other file and for a simulated run."""
    if file_format(path) != "hdf5":
        return ""
    try:
        with open_hdf5(path) as file:
            analysis = analysis_of(file) if is_result(file) else ""
    except (InputError, OSError, KeyError, ValueError):
        # Its reader will say what is wrong with it.
        return ""
    return "" if analysis in ("xpfs simulate", "streaking simulate") else analysis


def _without_results(files: list[Path]) -> list[Path]:
    """Leave out results that lie among shots, and other results that lie among photon maps."""
    if len(files) == 1:
        return files
    analyses = [made_by(file) for file in files]
    kept = next((analysis for analysis in ("", "xpfs photons") if analysis in analyses), None)
    return [file for file, analysis in zip(files, analyses, strict=True) if kept in (None, analysis)]


def _in_folder(folder: Path) -> list[Path]:
    files = [
        path
        for path in folder.iterdir()
        if file_format(path) and not path.name.startswith(".") and not path.name.endswith(_NEVER_SHOTS)
    ]
    if len(set(map(file_format, files))) > 1:
        files = _without_results(files)
    if len(set(map(file_format, files))) != 1:
        suffixes = ", ".join(sorted({path.suffix.lower() for path in files}))
        found = f"files of several formats ({suffixes})" if files else "no data files"
        raise InputError(f"{folder} holds {found}. Name the run's files, as in '{folder}/*.tif'.")
    return files


def _matching(pattern: Path) -> list[Path]:
    """Return a pattern's data files. One such as run* may catch a result's figure and table too."""
    found = [Path(name) for name in glob.glob(str(pattern))]  # noqa: PTH207 (it may be an absolute pattern)
    data = [path for path in found if file_format(path) and not path.name.endswith(_NEVER_SHOTS)]
    return data or found


def run_files(names: Sequence[str | Path]) -> list[Path]:
    """Return files, folders and patterns as files in natural order, however their paths were spelled."""
    files: list[Path] = []
    for path in map(Path, names):
        if path.is_dir():
            files += _in_folder(path)
        elif path.exists():
            files.append(path)
        elif found := _matching(path):
            files += found
        else:
            raise InputError(f"{path} does not exist.")
    real_folder = cache(Path.resolve)
    by_place = {str(real_folder(file.parent) / file.name): file for file in files}
    if len(by_place) < len(files):
        raise InputError("A file is named twice, and its shots would count twice.")
    ordered = [by_place[place] for place in sorted(by_place, key=natural_order)]
    # Of the names of one file, its own is kept before a symbolic link's.
    by_identity: dict[tuple[int, int], Path] = {}
    for file in sorted(ordered, key=Path.is_symlink):
        by_identity.setdefault(identity(file), file)
    distinct = set(by_identity.values())
    return _without_results([file for file in ordered if file in distinct])


def identity(path: Path) -> tuple[int, int]:
    """Return what all the names and links of one file share."""
    try:
        status = path.stat()
    except FileNotFoundError:
        raise InputError(f"{path} is a link to a file that does not exist.") from None
    return status.st_dev, status.st_ino
