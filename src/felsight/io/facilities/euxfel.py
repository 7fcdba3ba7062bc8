"""Find the shots in a European XFEL run."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from felsight.core.arrays import Array, BoolArray
from felsight.core.errors import InputError
from felsight.io.facilities import dark_cells
from felsight.io.facilities.euxfel_files import Located, opened_run
from felsight.io.facilities.euxfel_sources import (
    DIAGNOSTIC_ROWS_NOTE,
    JUNGFRAU_FRAMES,
    JUNGFRAU_GAIN,
    LABEL_KEYS,
    LACKING_DATA,
    MEGAHERTZ_FRAMES,
    Part,
    diagnostic_rows,
    in_order,
    matching,
    possible_shots,
    raw_frames,
)
from felsight.io.facilities.euxfel_stack import EuxfelStack, Module, Trains
from felsight.io.masks import ZERO_IS_GOOD, Mask, good_pixels
from felsight.io.shot_axes import Wanted, choose_stack
from felsight.io.spans import spans_of
from felsight.io.stack import Stack

_RUN_FILE = re.compile(r"(RAW|CORR)-R(?P<run>\d+)-.*\.h5$")


def _files(path: Path) -> list[Path]:
    return sorted(
        file for file in (path.iterdir() if path.is_dir() else [path]) if _RUN_FILE.match(file.name)
    )


def is_euxfel_run(path: Path) -> bool:
    """Tell whether this is a run's folder, or one of its files."""
    return bool(_files(path))


def euxfel_runs(paths: Sequence[Path]) -> dict[Path, list[Path]]:
    """Group the run files among these by the first of each run, since a run's files are one stack."""
    runs: dict[tuple[Path, str], list[Path]] = {}
    for path in paths:
        if match := _RUN_FILE.match(path.name):
            runs.setdefault((path.parent.resolve(), match["run"]), []).append(path)
    return {files[0]: files for files in runs.values()}


def _frame_shape(entry: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape without the axis of JUNGFRAU's memory cells, or of raw data's gain stages."""
    return entry[-2:]


def _shapes(run: Any) -> dict[str, tuple[int, ...]]:
    sources = run.instrument_sources - set(run.legacy_sources)
    parts = [Part(source, key) for source in sources for key in run[source].keys()]  # noqa: SIM118
    shapes = {}
    for name, joined in possible_shots(parts).items():
        keys = [run[part.source, part.key] for part in joined]
        entry = keys[0].entry_shape
        if entry:
            cells = entry[0] if joined[0].key == JUNGFRAU_FRAMES and len(entry) == 3 else 1
            panels = (len(joined),) if "*" in name else ()
            shapes[name] = (cells * max(key.shape[0] for key in keys), *panels, *_frame_shape(entry))
    return shapes


def run_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Return the shape of each instrument key that may hold shots, with modules and channels joined."""
    with opened_run(_files(path)) as run:
        return _shapes(run)


def _parts(run: Any, name: str) -> list[Part]:
    """Return a dataset's parts. Corrected modules' .../DET/... names link to their .../CORR/... ones."""
    pattern = Part(*name.partition(",")[::2])
    sources = matching(f"{pattern.source},", (Part(source, "") for source in run.all_sources))
    real = {run.legacy_sources.get(source, source) for source, _ in sources}
    keys = (Part(source, key) for source in real for key in run[source].keys())  # noqa: SIM118
    return in_order(matching(f"*,{pattern.key}", keys))


def _module(run: Any, part: Part) -> Module | None:
    data = Located.of(run, part)
    if not data.entries.any():
        return None
    mask_key = part.mask_key(run[part.source], data.dtype)
    if len(data.entry_shape) > 2 and data.entry_shape[0] > 1:
        is_raw = data.dtype.kind != "f" and mask_key in (None, JUNGFRAU_GAIN)
        if part.key == MEGAHERTZ_FRAMES or (part.key == JUNGFRAU_FRAMES and is_raw):
            raise raw_frames(str(part))
        if part.key != JUNGFRAU_FRAMES:
            raise InputError(
                f"{part} has entries of {data.entry_shape}, which are neither frames nor traces."
            )
    mask = Located.of(run, Part(part.source, mask_key)) if mask_key else None
    return Module(data, mask if mask and mask.entry_shape == data.entry_shape else None)


def _trains(run: Any, modules: list[Module], key: str) -> Trains:
    entry = modules[0].data.entry_shape
    in_one_entry = key == JUNGFRAU_FRAMES and len(entry) == 3
    entries = np.array([module.data.entries for module in modules])
    most = entries.max(axis=0)
    whole = (entries == most).all(axis=0) & (most == 1 if in_one_entry else most > 0)
    # A train that lacks data still takes a place, so that it is counted.
    shots = np.maximum(most * (entry[0] if in_one_entry else 1), 1)
    return Trains(np.array(run.train_ids, np.uint64), np.append(0, np.cumsum(shots)), whole, in_one_entry)


def _label(run: Any, source: str, label: str, trains: Trains) -> Array | None:
    for key in LABEL_KEYS[label]:
        found = trains.for_each_shot(Located.of(run, Part(source, key))) if key in run[source] else None
        if found:
            return found[0]
    return None


def _with_cells_in_step(run: Any, sources: list[str], trains: Trains) -> Trains:
    """Mark the trains as not whole in which the modules have as many frames, but of other memory cells."""
    first = _label(run, sources[0], "cell_id", trains)
    if first is None:
        return trains
    whole, train_of = trains.whole.copy(), trains.of_shots(0, trains.starts[-1])
    for source in sources[1:]:
        cells = _label(run, source, "cell_id", trains)
        if cells is not None:
            whole[train_of[cells != first]] = False
    return replace(trains, whole=whole)


def _lit_by_finder(run: Any, finder: str, stack: EuxfelStack) -> BoolArray:
    keys = [
        Located.of(run, Part(finder, key)) for key in (dark_cells.FINDER_PULSES, dark_cells.FINDER_PULSE_IDS)
    ]
    listed = np.flatnonzero(keys[0].entries)
    rows = [key.small_entries(listed, np.zeros_like(listed)) for key in keys]
    lit = np.ones(stack.axes.shots, bool)
    for train, pulses, pulse_ids in zip(listed, *rows, strict=True):
        frames = slice(*stack.trains.starts[train : train + 2])
        lit[frames] = dark_cells.lit_by_finder(pulses, pulse_ids, stack.values["pulse_id"][frames])
    return lit


def _dark_cells(stack: EuxfelStack, module: Module) -> list[int]:
    """Return the dark memory cells, as judged on one module in trains from all through the run."""
    survey, whole = dark_cells.CellSurvey(), np.flatnonzero(stack.trains.whole)
    for some in np.array_split(whole, dark_cells.TRAINS_TO_JUDGE):
        if len(some):
            start, stop = stack.trains.starts[some[len(some) // 2] :][:2]
            survey.add(module.shots(stack.trains, start, stop), stack.values["cell_id"][start:stop])
    return survey.dark


def _add_beam_flags(run: Any, stack: EuxfelStack, module: Module) -> None:
    finders = sorted(source for source in run.instrument_sources if dark_cells.FINDER in source)
    lit = np.ones(stack.axes.shots, bool)
    if len(finders) == 1 and "AGIPD" in stack.dataset and "pulse_id" in stack.values:
        lit = _lit_by_finder(run, finders[0], stack)
        stack.notes += (dark_cells.finder_note(finders[0]),)
    elif np.diff(stack.trains.starts).max() > 1:
        dark = _dark_cells(stack, module)
        lit = ~np.isin(stack.values["cell_id"], dark)
        if dark:
            stack.notes += (dark_cells.dark_cells_note(dark),)
    stack.values["beam"] = lit


def _add_masks(stack: EuxfelStack, parts: list[Part]) -> None:
    keys = {module.mask.key for module in stack.modules if module and module.mask}
    stack.notes += tuple(Mask(key, ZERO_IS_GOOD).note(each_frame=True) for key in sorted(keys))
    bad = diagnostic_rows(stack.axes.shape)
    if bad.any():
        stack.notes += (DIAGNOSTIC_ROWS_NOTE,)
    for panel, (part, module) in enumerate(zip(parts, stack.modules, strict=True)):
        if module is None:
            bad[panel] = True
            stack.notes += (f"{part.source} recorded nothing, and its panel is masked.",)
    if bad.any():
        stack.context["good_pixels"] = good_pixels([bad], bad.shape)


def _stack(run: Any, path: Path, files: list[Path], name: str, detail: str, wanted: Wanted) -> Stack:
    parts = _parts(run, name)
    if not parts:
        raise InputError(
            f"{path} has no {name}. Give --dataset as SOURCE,KEY; `felsight inspect` lists them."
        )
    modules = tuple(_module(run, part) for part in parts)
    working = {part: module for part, module in zip(parts, modules, strict=True) if module}
    if not working:
        raise InputError(f"{name} in {path} recorded no train.")
    sources, first = [part.source for part in working], next(iter(working.values()))
    trains = _with_cells_in_step(run, sources, _trains(run, list(working.values()), parts[0].key))
    panels = (len(parts),) if len(parts) > 1 else ()
    shape = (int(trains.starts[-1]), *panels, *_frame_shape(first.data.entry_shape))
    stack = EuxfelStack(
        path,
        wanted.axes_of(shape, f"{name} in {path}", detail),
        name,
        absent={LACKING_DATA: trains.starts[spans_of(~trains.whole)]},
        linked=tuple(files),
        trains=trains,
        modules=modules,
        run_files=tuple(files),
        values={"train_id": trains.ids.repeat(np.diff(trains.starts))},
    )
    labels = {label: _label(run, sources[0], label, trains) for label in LABEL_KEYS}
    stack.values |= {label: numbers for label, numbers in labels.items() if numbers is not None}
    if stack.axes.kind == "frames":
        _add_masks(stack, parts)
        if "cell_id" in stack.values:
            _add_beam_flags(run, stack, first)
    stack.known_values = {meaning: meaning for meaning in ("id", *stack.values)}
    return stack


def euxfel_stacks(
    path: Path, dataset: str, detail: str, wanted: Wanted, files: Sequence[Path] = ()
) -> list[Stack]:
    """Return one stack of a run's folder, of one of its files, or of the `files` that `path` stands for."""
    chosen = [file.absolute() for file in files or _files(path)]
    with opened_run(chosen) as run:
        name = dataset or choose_stack(str(path), _shapes(run), wanted)
        return [_stack(run, path, chosen, name, detail, wanted)]
