"""Count each shot once, where a run holds both a master or virtual dataset and the files it draws on."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from felsight.core.errors import InputError
from felsight.io.names import identity
from felsight.io.stack import Stack

# What a detector writes beside its master file, with no shots in it.
_COMPANION = re.compile(r"_(meta|header)\.(h5|hdf5)$")

# Each file's stacks, or why it gave none.
Opened = dict[Path, list[Stack] | InputError]


def _shots(stacks: list[Stack]) -> int:
    return sum(stack.axes.shots for stack in stacks)


def _same_shots(one: list[Stack], other: list[Stack]) -> bool:
    """Tell whether two masters of the same files are alike in number, and in their first and last shots."""

    def ends(stacks: list[Stack]) -> list[np.ndarray]:
        first, last = stacks[0], stacks[-1]
        return [first.stored(0, 1), last.stored(last.axes.shots - 1, last.axes.shots)]

    pairs = zip(ends(one), ends(other), strict=True)
    return _shots(one) == _shots(other) and all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)


def _is_excerpt(master: list[Stack], sources: list[list[Stack] | InputError]) -> bool:
    """Tell whether a master or virtual dataset shows only some of the whole shots that its sources hold."""
    stacks = [stack for source in sources if isinstance(source, list) for stack in source]
    # A lone image that a master links to is its mask, and no shot.
    stacks = [stack for stack in stacks if not stack.axes.single]
    is_alike = all(stack.axes.shape == master[0].axes.shape for stack in stacks)
    return is_alike and _shots(master) < _shots(stacks)


def each_shot_once(opened: Opened) -> list[Stack]:
    """Return the stacks of the files that no other one shows. A file that is not needed may be unreadable."""
    by_identity = {identity(path): path for path in opened}
    repeated: set[Path] = set()
    masters: dict[frozenset[tuple[int, int]], list[list[Stack]]] = defaultdict(list)
    for path, stacks in opened.items():
        if isinstance(stacks, InputError):
            continue
        drawn_on = frozenset(identity(file) for stack in stacks for file in stack.linked) - {identity(path)}
        if not drawn_on or not _shots(stacks):
            continue
        sources = [by_identity[file] for file in drawn_on if file in by_identity]
        is_second_master = any(_same_shots(stacks, master) for master in masters[drawn_on])
        if is_second_master or _is_excerpt(stacks, [opened[source] for source in sources]):
            repeated.add(path)
        else:
            repeated.update(sources)
            masters[drawn_on].append(stacks)
    found = []
    for path, stacks in opened.items():
        if path in repeated or (masters and _COMPANION.search(path.name)):
            continue
        if isinstance(stacks, InputError):
            raise stacks
        found += stacks
    if repeated:
        names = ", ".join(sorted(path.name for path in repeated)[:3])
        note = f"Left out, because another file shows their shots: {names} ({len(repeated):,} in all)."
        found[0].notes += (note,)
    return found
