"""Read the hit lists of LCLS's MRCO ring, as tmo-prefex writes them.

Each port has the `events` in which it had a hit, how many it had in each (`nedges`), and all their flight
times (`tofs`). In the events that it does not list it had none.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from felsight.core.arrays import Array, BoolArray, IntArray
from felsight.core.errors import InputError
from felsight.io.formats.hdf5_description import Description
from felsight.io.formats.hdf5_file import open_hdf5, read
from felsight.io.formats.hdf5_stack import Hdf5Shots
from felsight.io.shot_axes import ShotAxes
from felsight.io.stack import Stack

# A port's group is named for its angle in degrees.
_PORT = re.compile(r"(?:port_)?(\d+(?:\.\d*)?)")
_FLIGHT_TIMES = re.compile(rf"(.*/mrco_hsd)/{_PORT.pattern}/tofs")
# The gas monitors list every event, also those in which no port had a hit.
_MONITOR_EVENTS = ("gmd/0/events", "xgmd/0/events")


def hit_list_names(datasets: list[str]) -> list[str]:
    """Return the names that --dataset takes, from those of a file's datasets."""
    return list(dict.fromkeys(match[1] for match in map(_FLIGHT_TIMES.fullmatch, datasets) if match))


class _EventIndex(NamedTuple):
    """This holds a group's events in rising order, with each one's row, first hit and number of hits."""

    events: IntArray
    rows: IntArray
    starts: IntArray
    counts: IntArray

    def find(self, wanted: IntArray) -> tuple[BoolArray, IntArray]:
        """Return which of the wanted events are listed, and where those are in this index."""
        places = np.searchsorted(self.events, wanted)
        listed = places < len(self.events)
        listed[listed] = self.events[places[listed]] == wanted[listed]
        return listed, places[listed]


def _event_index(path: Path, group: str) -> _EventIndex:
    status = path.stat()
    return _cached_index(path.absolute(), group, (status.st_ino, status.st_size, status.st_mtime_ns))


# Kept by each worker, since the indices of a long run are too large to send with every task.
@lru_cache(maxsize=40)
def _cached_index(path: Path, name: str, version: tuple[int, ...]) -> _EventIndex:
    with open_hdf5(path) as file:
        group = file[name]
        events = read(group["events"]).astype(np.int64)
        counts = read(group["nedges"]).astype(np.int64) if "nedges" in group else np.ones_like(events)
        if "tofs" in group and (counts.sum() != len(group["tofs"]) or len(counts) != len(events)):
            raise InputError(
                f"{name} in {path} lists {counts.sum():,} hits in {len(counts):,} events, "
                f"but holds {len(group['tofs']):,} in {len(events):,}."
            )
    order = np.argsort(events, kind="stable")
    if (np.diff(events[order]) == 0).any():
        raise InputError(
            f"{name} in {path} lists an event twice, as joined runs do. Name each run's own file."
        )
    # Hits lie in the order of their events. The file's `addresses` mark now a start and now an end.
    starts = np.cumsum(counts) - counts
    return _EventIndex(events[order], order, starts[order], counts[order])


def _entries(dataset: h5py.Dataset, places: IntArray) -> Array:
    if not len(places):
        return np.zeros((0, *dataset.shape[1:]))
    return read(dataset, slice(places.min(), places.max() + 1))[places - places.min()]


@dataclass
class HitList(Hdf5Shots):
    # Each shot's event number.
    events: Any = None
    ports: tuple[str, ...] = ()

    def stored(self, start: int, stop: int) -> Array:
        hits = np.full((stop - start, *self.axes.shape), np.nan)
        with open_hdf5(self.path) as file:
            for tube, port in enumerate(self.ports):
                index = _event_index(self.path, port)
                listed, places = index.find(self.events[start:stop])
                counts = index.counts[places]
                nth = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
                times = _entries(file[port]["tofs"], index.starts[places].repeat(counts) + nth)
                hits[np.flatnonzero(listed).repeat(counts), tube, nth] = times
        return hits

    def value(self, name: str, start: int, stop: int) -> Array:
        """Return a per-shot value. One that has its own `events` beside it is joined by those."""
        if name in ("events", "id"):
            return self.events[start:stop]
        group = "/" + name.strip("/").rpartition("/")[0]
        with open_hdf5(self.path) as file:
            values, events = file.get(name), file.get(f"{group}/events")
            if not isinstance(values, h5py.Dataset) or events is None or values.shape != events.shape:
                return super().value(name, start, stop)
            index = _event_index(self.path, group)
            listed, places = index.find(self.events[start:stop])
            joined = np.full(stop - start, np.nan)
            joined[listed] = _entries(values, index.rows[places])
            return joined

    def units(self, name: str) -> str:
        return "" if name in ("events", "id") else super().units(name)


def hit_list(file: h5py.File, name: str) -> Stack:
    path = Path(file.filename)
    angles = {f"{name}/{key}": float(match[1]) for key in file[name] if (match := _PORT.fullmatch(key))}
    ports = tuple(sorted(angles, key=angles.__getitem__))
    indices = [_event_index(path, port) for port in ports]
    beside = file[name].parent
    monitored = [read(beside[monitor]).astype(np.int64) for monitor in _MONITOR_EVENTS if monitor in beside]
    events = np.unique(np.concatenate([*monitored, *(index.events for index in indices)]))
    most_hits = max(int(index.counts.max(initial=1)) for index in indices)
    context = {
        "angles_deg": np.array([angles[port] for port in ports]),
        "hits": np.array([index.counts.sum() for index in indices]),
        "shots": np.array(len(events)),
    }
    axes = ShotAxes("hits", len(events), (len(ports), most_hits))
    stack = HitList.described(file, name, axes, Description(context), {}, {}, events=events, ports=ports)
    stack.known_values["id"] = "events"
    return stack
