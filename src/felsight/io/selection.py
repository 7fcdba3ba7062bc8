"""Which shots to keep, and per-shot values that come from a table."""

import operator
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from felsight.core.arrays import Array, BoolArray, FloatArray
from felsight.core.errors import InputError
from felsight.io.stack import Stack
from felsight.io.table import read_table

_COMPARISONS = {
    "<=": operator.le, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
    "<": operator.lt, ">": operator.gt, "=": operator.eq,
}  # fmt: skip


@dataclass(frozen=True)
class Condition:
    name: str
    comparison: str
    limit: float

    @classmethod
    def parse(cls, typed: str) -> "Condition":
        match = re.fullmatch(
            rf"\s*([^<>=!]+?)\s*({'|'.join(_COMPARISONS)})\s*([-+]?[\d.]+(?:[eE][-+]?\d+)?)\s*", typed
        )
        if not match or match[3].count(".") > 1 or match[3].strip("+-") == ".":
            raise InputError(f"Cannot read the condition {typed!r}. Write it as in 'ipm2/sum>0.5'.")
        return cls(match[1], match[2], float(match[3]))

    def __str__(self) -> str:
        return f"{self.name} {self.comparison} {self.limit:g}"

    def holds(self, values: Array) -> BoolArray:
        # In the values' own precision, or a stored 0.1 would not equal a typed one.
        limit = values.dtype.type(self.limit) if values.dtype.kind == "f" else self.limit
        return np.asarray(_COMPARISONS[self.comparison](values, limit))


def table_values(path: Path, names: tuple[str, ...], stacks: list[Stack]) -> list[dict[str, FloatArray]]:
    """For each stack, the named columns of a table with a row a shot or, by its file column, a row a file."""
    if not names:
        raise InputError(f"Nothing uses {path}. Name one of its columns in --keep, --group-by or the like.")
    table = read_table(path, names)
    columns = {name: table.numbers(name) for name in names if name in table}
    counts = [stack.layout.shots for stack in stacks]
    if "file" in table:
        files = [re.split(r"[/\\]", name)[-1] for name in table.texts("file")]
        for stack in stacks:
            if files.count(stack.path.name) != 1:
                raise InputError(
                    f"{path} has {files.count(stack.path.name)} rows for {stack.path.name}; it needs one."
                )
        if len({stack.path for stack in stacks}) > len({stack.path.name for stack in stacks}):
            raise InputError(
                f"Two input files have the same name, so the rows of {path} cannot be matched to them."
            )
        rows = [np.array([files.index(stack.path.name)]) for stack in stacks]
    elif len(table.lines) == sum(counts):
        rows = np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])
    else:
        raise InputError(
            f"{path} has {len(table.lines):,} rows for {sum(counts):,} shots. "
            "Give a row for each shot, or a column named file and a row for each file."
        )
    return [{name: values[part] for name, values in columns.items()} for part in rows]
