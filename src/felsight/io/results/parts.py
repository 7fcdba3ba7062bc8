"""Finished work, kept in OUT.parts/ until it is joined into OUT.

This one mechanism gives flat memory, whole-or-nothing results, parallel writing and resuming.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from felsight.core.analysis import Analysis, Key, Sums, add_to, process
from felsight.core.arrays import Array
from felsight.core.atomic import whole_or_nothing
from felsight.core.batch import Batch
from felsight.core.errors import InputError
from felsight.core.findings import Findings, Quantities, concatenated, jsonable
from felsight.core.outputs import WorkFolder
from felsight.io.formats.hdf5_file import open_hdf5
from felsight.io.results.nexus import append_entry, append_shots, nexus_file, write_findings

# A write has a fixed cost, which would outweigh a few numbers a shot. So this much is gathered first.
_WRITE_BYTES = 1 << 22
_SETTINGS = "settings.json"
# What a live run keeps beside its parts.
LIVE_FILES = "live-*"
_PARTS = "[0-9]" * 12 + ".part"


@dataclass(frozen=True)
class Parts:
    work: WorkFolder

    @cached_property
    def folder(self) -> Path:
        return self.work.path

    def path(self, start: int) -> Path:
        return self.folder / f"{start:012}.part"

    @property
    def files(self) -> list[Path]:
        return sorted(self.folder.glob(_PARTS))

    def check_free(self, allowed: bool) -> None:
        if self.files and not allowed:
            raise InputError(
                f"{self.folder} holds unfinished work. "
                "Add --resume to go on with it, or --overwrite to start again."
            )

    def begin(self, settings: dict[str, Any], resume: bool = False) -> None:
        """Start afresh, or keep the finished parts if they were made with these very settings."""
        record, text = self.folder / _SETTINGS, json.dumps(jsonable(settings), indent=1)
        if resume and self.files:
            if changed := _differences(json.loads(record.read_text()), json.loads(text)):
                raise InputError(
                    f"{self.folder} was begun with other settings ({', '.join(changed)}). "
                    "Repeat that command, or use --overwrite in place of --resume."
                )
            return
        self.remove()
        self.work.create()
        with whole_or_nothing(record) as scratch:
            scratch.write_text(text)

    def write(self, start: int, pieces: Iterable[tuple[Sums, Quantities]]) -> None:
        total: Sums = {}
        held: list[Quantities] = []
        held_bytes = 0
        with nexus_file(self.path(start)) as entry:
            for sums, per_shot in pieces:
                add_to(total, sums)
                if per_shot:
                    held.append(per_shot)
                    held_bytes += sum(value.data.nbytes for value in per_shot.values())
                if held_bytes > _WRITE_BYTES:
                    append_shots(entry, held[0] if len(held) == 1 else concatenated(held))
                    held, held_bytes = [], 0
            append_shots(entry, concatenated(held) if held else {})
            stored = entry.create_group("sums")
            for number, (key, value) in enumerate(total.items()):
                stored[str(number)] = _narrowed(value)
                stored[str(number)].attrs["key"] = json.dumps(jsonable(key))

    def sums(self) -> Sums:
        total: Sums = {}
        for path in self.files:
            with open_hdf5(path) as part:
                add_to(total, {_key(value): _widened(value[()]) for value in part["entry/sums"].values()})
        return total

    def join(self, found: Findings, shown: str) -> None:
        with nexus_file(self.work.output) as entry:
            for path in self.files:
                with open_hdf5(path) as part:
                    append_entry(entry, part["entry"])
            write_findings(entry, found, shown)

    def remove(self) -> None:
        self.work.remove((_PARTS, _SETTINGS, LIVE_FILES))


def _narrowed(values: Array) -> Array:
    """Counts in as few bytes as hold them, since a summed frame would be most of a part."""
    values = np.asarray(values)
    are_counts = values.dtype.kind == "i" and values.min(initial=0) >= 0
    return values.astype(np.min_scalar_type(values.max(initial=0))) if are_counts else values


def _widened(values: Array) -> Array:
    return values.astype(np.int64) if values.dtype.kind == "u" else values


def _key(stored: h5py.Dataset) -> Key:
    key = json.loads(stored.attrs["key"])
    return key if isinstance(key, str) else tuple(key)


def _differences(earlier: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """The names of the settings that differ. An option goes by its own name."""
    earlier, now = (settings | settings.get("options", {}) | {"options": None} for settings in (earlier, now))
    return [key for key in earlier | now if earlier.get(key) != now.get(key)]


def write_part(parts: Parts, analysis: Analysis, start: int, batches: Callable[[], Iterable[Batch]]) -> int:
    parts.write(start, (process(analysis, batch) for batch in batches()))
    return start
