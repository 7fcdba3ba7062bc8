"""What commands print."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from felsight.run.result import Result


def show(
    lines: list[str], summary: dict[str, Any], as_json: bool, written: dict[str, Path] | None = None
) -> None:
    if as_json:
        from felsight.core.findings import jsonable

        print(json.dumps(jsonable(summary | (written or {})), default=str))
        return
    print("\n".join(lines))
    if written:
        print(f"Wrote {', '.join(map(str, written.values()))}.")


def show_result(result: "Result", as_json: bool) -> None:
    show(result.lines, result.summary, as_json, result.written)
