"""What a file holds, what is missing from it, and what would analyse it."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from felsight.core.errors import InputError
from felsight.core.lead import first_shots
from felsight.core.pixels import marked
from felsight.io.euxfel import is_euxfel_run, run_shapes
from felsight.io.hdf5 import candidates
from felsight.io.hdf5_file import open_hdf5
from felsight.io.hdf5_stack import shapes
from felsight.io.layout import Wanted
from felsight.io.names import file_format, run_files
from felsight.io.numpy_files import npz_shapes
from felsight.io.run import Run, open_run, reading

_RING, _MOST_STACKS, _SAMPLE_PIXELS = Wanted((60, 16)), 12, 1 << 24


@dataclass(frozen=True)
class Survey:
    arrays: dict[str, tuple[int, ...]]
    stacks: list[dict[str, Any]]


def _names(path: Path) -> tuple[dict[str, tuple[int, ...]], list[str | None]]:
    """Every array's shape, and the names under which to try the file: None if it needs no --dataset."""
    if is_euxfel_run(path):
        arrays = run_shapes(path)
    elif file_format(path := run_files([path])[0]) == "hdf5":
        with open_hdf5(path) as file:
            names = {name: None for wanted in (_RING, Wanted()) for name in candidates(file, wanted)}
            parts = all(re.search(r"data_\d{6}$", name) for name in names)
            return shapes(file), [None] if parts else list(names)
    else:
        arrays = npz_shapes(path) if file_format(path) == "npz" else {}
    return arrays, [
        name for name, shape in arrays.items() if _RING.suits(shape) or Wanted().suits(shape)
    ] if arrays else [None]


def _open(path: Path, dataset: str | None) -> Run:
    try:
        return open_run([path], _RING, dataset)
    except InputError:
        return open_run([path], Wanted(), dataset)


def _describe(path: Path, dataset: str | None, named: bool) -> dict[str, Any]:
    run = _open(path, dataset)
    absent: dict[str, int] = {}
    for reason, spans in (item for stack in run.stacks for item in stack.absent.items()):
        absent[reason] = absent.get(reason, 0) + sum(stop - start for start, stop in spans)
    sample = first_shots(run, int(np.clip(_SAMPLE_PIXELS // np.prod(run.shape), 1, 1024)))
    data = sample.data
    counted = data.dtype.kind == "i" and data.min() >= -2
    masked = marked(data, counted)
    whole = sample.kind == "photons" or (
        data.dtype.kind in "iu" and (counted or data.dtype.kind == "u") and _counts(data[~masked])
    )
    job = "streaking restore" if sample.kind in ("images", "waveforms", "hits") else "xpfs contrast"
    options = [f"--dataset {shlex.quote(dataset or '')}"] * named + ["--method counts"] * (
        whole and sample.kind == "frames"
    )
    options += ["--instrument RING.toml"] * (sample.kind in ("waveforms", "hits"))
    return {
        "dataset": run.stacks[0].dataset,
        "kind": sample.kind,
        "shots": run.shots,
        "shape": run.shape,
        "dtype": str(data.dtype),
        "missing": {reason: count for reason, count in (dict(sample.skipped) | absent).items() if count},
        "sampled_shots": len(sample),
        "masked_pixels": 0 if sample.kind == "hits" else int(masked.sum()),
        "sum": int((~masked).sum())
        if sample.kind == "hits"
        else data[~masked].sum(dtype=np.int64 if data.dtype.kind in "iu" else float).item(),
        "command": " ".join(["felsight", job, shlex.quote(str(path)), *options, "-o result.h5"]),
    }


def _counts(values: Any) -> bool:
    """Whether whole numbers look like photons, with no pedestal and no noise about zero."""
    zeros = (values == 0).sum()
    ones = (values == 1).sum()
    more = ((values > 1) & (values < 12)).sum()
    return bool(zeros and ones and more < 2 * ones)


def survey(path: Path, dataset: str | None = None) -> Survey:
    if not path.exists():
        run_files([path])
    with reading(path):
        arrays, names = ({}, [dataset]) if dataset else _names(path)
    if not names:
        _open(path, None)
    several = bool(dataset) or len(names) > 1
    return Survey(arrays, [_describe(path, name, several) for name in names[:_MOST_STACKS]])
