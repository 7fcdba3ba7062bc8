"""A report as one HTML file, with its figures inside it."""

import base64
import html
import io
from dataclasses import dataclass, field
from pathlib import Path

from matplotlib.figure import Figure

from felsight.core.atomic import whole_or_nothing
from felsight.core.figures import DPI

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2em auto; max-width: 84em; padding: 0 1em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; display: block; overflow-x: auto }
td, th { border-bottom: 1px solid #ccc; padding: .25em .6em; text-align: right; white-space: nowrap }
td:first-child, th:first-child { text-align: left }
img { max-width: 100% }
"""


@dataclass
class Page:
    title: str
    parts: list[str] = field(default_factory=list)

    def section(self, heading: str, text: str = "") -> None:
        self.parts.append(f"<h2>{html.escape(heading)}</h2><p>{html.escape(text)}</p>")

    def table(self, heading: list[str], rows: list[list[str]]) -> None:
        def line(cells: list[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        self.parts.append(
            "<table>" + line(heading, "th") + "".join(line(row, "td") for row in rows) + "</table>"
        )

    def figure(self, figure: Figure, description: str) -> None:
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=DPI)
        source = "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
        self.parts.append(f'<img alt="{html.escape(description)}" src="{source}">')

    def write(self, path: Path) -> None:
        title = html.escape(self.title)
        head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>'
        head += f"<style>{_STYLE}</style>"
        with whole_or_nothing(path) as scratch:
            scratch.write_text("\n".join([head, f"<h1>{title}</h1>", *self.parts]), encoding="utf-8")
