"""European XFEL runs, through EXtra-data. A dataset is named "SOURCE,KEY".

A * in the source joins modules as panels, and one in the key joins digitiser channels as tubes.
"""

import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from felsight.core.arrays import Array
from felsight.core.errors import InputError, needs_extra
from felsight.io.layout import Wanted, choose_stack
from felsight.io.names import natural_order
from felsight.io.stack import Stack, ranges

_RUN_FILE = re.compile(r"(RAW|CORR)-R\d+-.*\.h5$")


def is_euxfel_run(path: Path) -> bool:
    return any(_RUN_FILE.match(file.name) for file in (path.iterdir() if path.is_dir() else [path]))


@lru_cache(maxsize=2)
def _run(path: Path) -> Any:
    needs_extra("euxfel", "extra_data")
    import extra_data

    if path.is_file():
        return extra_data.H5File(path)
    # RunDirectory would pass over a damaged file, and its trains would vanish.
    for file in path.glob("*.h5"):
        extra_data.H5File(file)
    return extra_data.RunDirectory(path, parallelize=False)


def run_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Of each instrument key that holds more than a number a train, with modules and channels joined."""
    run = _run(path)
    found: dict[str, list[tuple[int, ...]]] = {}
    for source in sorted(run.instrument_sources - set(run.legacy_sources)):
        for key in sorted(run[source].keys()):
            if run[source, key].ndim > 1 and not key.endswith((".gain", ".mask")):
                name = (
                    re.sub(r"/DET/\d+CH0", "/DET/*CH0", source)
                    + ","
                    + re.sub(r"channel_\d_\w", "channel_*", key)
                )
                found.setdefault(name, []).append(run[source, key].shape)
    return {
        name: (max(shapes)[0], *[len(shapes)] * ("*" in name), *_entry(shapes[0]))
        for name, shapes in found.items()
    }


def _entry(shape: tuple[int, ...]) -> tuple[int, ...]:
    # Jungfrau keeps its memory cells, often just one, ahead of the image.
    return shape[2:] if len(shape) == 4 and shape[1] == 1 else shape[1:]


@dataclass
class EuxfelStack(Stack):
    parts: tuple[tuple[str, str], ...] = ()
    trains: Any = None
    # The index of each train's first shot, and then the number of shots.
    starts: Any = None
    whole: Any = None

    def _train_of(self, start: int, stop: int) -> Array:
        return np.searchsorted(self.starts, np.arange(start, stop), side="right") - 1

    def stored(self, start: int, stop: int) -> Array:
        import extra_data

        train_of = self._train_of(start, stop)
        used = np.unique(train_of[self.whole[train_of]])
        keys = [_run(self.path)[part] for part in self.parts]
        shots = np.zeros((stop - start, len(keys), *keys[0].entry_shape), keys[0].dtype)
        rows = np.concatenate([np.arange(self.starts[t], self.starts[t + 1]) for t in used] or [used]) - start
        inside = (rows >= 0) & (rows < stop - start)
        for panel, key in enumerate(keys if len(used) else []):
            shots[rows[inside], panel] = key.select_trains(extra_data.by_id[self.trains[used]]).ndarray()[
                inside
            ]
        return shots

    def value(self, name: str, start: int, stop: int) -> Array:
        trains = self.trains[self._train_of(start, stop)]
        if name == "trainId":
            return trains
        import extra_data

        try:
            key = _run(self.path)[tuple(name.split(",", 1))].select_trains(
                extra_data.by_id[np.unique(trains)]
            )
            known, data = key.train_id_coordinates(), key.ndarray()
        except (KeyError, AttributeError, TypeError):
            raise InputError(f"{self.path} has no {name}. Name a per-train value as SOURCE,KEY.") from None
        if data.ndim > 1 or len(set(known)) < len(known):
            raise InputError(
                f"{name} in {self.path} has several values a train, so they cannot be matched to shots."
            )
        by_train = dict(zip(known, data, strict=True))
        return np.array([by_train.get(train, np.nan) for train in trains], float)


def euxfel_stacks(path: Path, dataset: str, detail: str, wanted: Wanted) -> list[Stack]:
    run, name = _run(path), dataset or choose_stack(str(path), run_shapes(path), wanted)
    source_pattern, _, key_pattern = name.partition(",")
    sources = [source for source in run.all_sources if fnmatchcase(source, source_pattern)]
    parts = [
        (source, key)
        for source in sources
        for key in sorted(run[source].keys())
        if fnmatchcase(key, key_pattern)
    ]
    if not parts:
        raise InputError(
            f"{path} has no {name}. Give --dataset as SOURCE,KEY; `felsight inspect` lists them."
        )
    parts.sort(key=lambda part: natural_order(",".join(part)))
    counts = np.array([run[part].data_counts(labelled=False) for part in parts], np.int64)
    whole = (counts == counts.max(axis=0)).all(axis=0) & (counts[0] > 0)
    # A train that lacks data still takes a place, so that it is counted.
    shots = np.maximum(counts.max(axis=0), 1)
    entry = _entry(run[parts[0]].shape)
    if len(entry) > 2:
        raise InputError(
            f"{name} in {path} has {entry[0]} images an entry, as raw data with gain bits does. "
            "Use the corrected run."
        )
    layout = wanted.layout(
        (int(shots.sum()), *[len(parts)] * (len(parts) > 1), *entry), f"{name} in {path}", detail
    )
    absent = {"in trains that lack data": ranges(np.repeat(~whole, shots))}
    trains, starts = np.array(run.train_ids), np.append(0, np.cumsum(shots))
    stack = EuxfelStack(path, layout, name, {}, absent, {"id": "trainId"})
    return [replace(stack, parts=tuple(parts), trains=trains, starts=starts, whole=whole)]
