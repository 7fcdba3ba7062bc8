"""The manual's examples run as they are written, and its other commands at least parse."""

import re
import shlex
from pathlib import Path

import click
import pytest

from felsight.cli.main import app
from felsight.streaking import Instrument
from felsight.xpfs import Detector

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src" / "felsight"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+) ?(.*?)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(text):
    return [
        shlex.split(line.partition("felsight ")[2], comments=True)
        for line in text.splitlines()
        if re.search(r"(^|\d |-m )felsight ", line)
    ]


@pytest.mark.parametrize(
    "pages",
    [("streaking", "pulses", "tubes"), ("xpfs", "contrast", "dynamics"), ("live",), ("python",)],
    ids="-".join,
)
def test_a_guides_examples_run_in_order(felsight, pages):
    ran = 0
    for language, file, text in (block for page in pages for block in blocks(ROOT / "docs" / f"{page}.md")):
        if language == "toml":
            Path(file).write_text(text)
        elif language == "python":
            exec(text, {})
        for words in commands(text) if language == "sh" else []:
            assert felsight.text(*words)
        ran += language in ("python", "sh")
    assert ran


def test_every_documented_command_has_the_options_that_it_is_given():
    lines = [words for page in PAGES for _, _, text in blocks(page) for words in commands(text)]
    assert len(lines) > 25
    for words in lines:
        command = app
        while isinstance(command, click.Group):
            command = command.get_command(None, words.pop(0))
        command.make_context("felsight", words)


def test_every_option_that_the_manual_names_exists():
    def flags(command):
        own = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
        names = command.list_commands(None) if isinstance(command, click.Group) else []
        return own.union(*(flags(command.get_command(None, name)) for name in names))

    quoted = [span for page in PAGES for span in re.findall(r"(?<!`)`([^`\n]+)`", page.read_text())]
    ours = [span for span in quoted if not span.startswith(("python ", "pip ", "srun ", "pytest "))]
    named = {flag for span in ours for flag in re.findall(r"(?<![\w-])--[a-z][\w-]*", span)}
    assert len(named) > 40
    assert named - flags(app) - {"--help"} == set()


def test_every_source_file_that_the_manual_names_exists():
    named = {name for page in PAGES for name in re.findall(r"`(\w+/[\w/]+\.py)`", page.read_text())}
    assert len(named) > 10
    assert {name for name in named if not any((top / name).exists() for top in (ROOT, SOURCE))} == set()


def test_every_key_of_the_settings_files_is_documented():
    quoted = {word for page in PAGES for word in re.findall(r"`\[*(\w+)\]*`", page.read_text())}
    keys = {
        key
        for settings in (Instrument, Detector)
        for key, field in settings.model_fields.items()
        if not field.exclude
    }
    assert keys - quoted - {"format_version"} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in {
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            }
