"""Finished work, kept in OUT.parts/ until it is joined into OUT.

This one mechanism gives flat memory, whole-or-nothing results, parallel writing and resuming.
"""

import json
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from felsight.core.analysis import Analysis, Sums, merge, process
from felsight.core.atomic import whole_or_nothing
from felsight.core.batch import Batch
from felsight.core.errors import InputError
from felsight.core.result import Quantities, Result, concatenated
from felsight.io.nexus import append_entry, append_shots, nexus_file, write_note, write_quantities

_WRITE_BYTES = 1 << 18


@dataclass(frozen=True)
class Parts:
    output: Path

    @property
    def folder(self) -> Path:
        return self.output.with_name(self.output.name + ".parts")

    def path(self, start: int) -> Path:
        return self.folder / f"{start:012}.part"

    @property
    def files(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]*.part"))

    def check_free(self, allowed: bool) -> None:
        if self.files and not allowed:
            raise InputError(
                f"{self.folder} holds unfinished work. "
                "Add --resume to go on with it, or --overwrite to start again."
            )

    def begin(self, settings: dict[str, Any], resume: bool = False) -> None:
        """Start afresh, or keep the finished parts if they were made with these very settings."""
        record, text = self.folder / "settings.json", json.dumps(settings, indent=1)
        if resume and self.files:
            earlier, now = json.loads(record.read_text()), json.loads(text)
            if changed := [key for key in earlier | now if earlier.get(key) != now.get(key)]:
                raise InputError(
                    f"{self.folder} was begun with other settings ({', '.join(changed)}). "
                    "Repeat that command, or use --overwrite in place of --resume."
                )
            return
        self.remove()
        self.folder.mkdir(exist_ok=True)
        with whole_or_nothing(record) as scratch:
            scratch.write_text(text)

    def write(self, start: int, pieces: Iterable[tuple[Sums, Quantities]]) -> None:
        total: Sums = {}
        held: list[Quantities] = []
        with nexus_file(self.path(start)) as entry:
            for sums, per_shot in pieces:
                total = merge(total, sums)
                held += [per_shot] if per_shot else []
                # A write has a fixed cost, which would outweigh a few numbers a shot.
                if sum(value.data.nbytes for piece in held for value in piece.values()) > _WRITE_BYTES:
                    append_shots(entry, held[0] if len(held) == 1 else concatenated(held))
                    held = []
            append_shots(entry, concatenated(held) if held else {})
            stored = entry.create_group("sums")
            for number, (name, value) in enumerate(total.items()):
                stored.create_dataset(str(number), data=value).attrs["name"] = name

    def sums(self) -> Sums:
        total: Sums = {}
        for path in self.files:
            with h5py.File(path) as part:
                total = merge(
                    total, {value.attrs["name"]: value[()] for value in part["entry/sums"].values()}
                )
        return total

    def join(self, result: Result, settings: dict[str, Any], shown: str) -> None:
        with nexus_file(self.output) as entry:
            for path in self.files:
                with h5py.File(path) as part:
                    append_entry(entry, part["entry"])
            write_quantities(entry, result.quantities)
            write_note(entry, "settings", settings)
            write_note(entry, "summary", result.summary)
            entry.attrs["default"] = shown if shown in entry else "shot"

    def remove(self) -> None:
        """Delete the parts, and whatever a killed run left half-written."""
        if (self.folder / "settings.json").exists():
            shutil.rmtree(self.folder)
        for left in self.output.parent.glob(".*.partial"):
            if left.name.rsplit(".", 2)[0] == f".{self.output.name}":
                left.unlink()


def write_part(parts: Parts, analysis: Analysis, start: int, batches: Callable[[], Iterable[Batch]]) -> int:
    parts.write(start, (process(analysis, batch) for batch in batches()))
    return start
