"""Each command is one Python function, with the same options and defaults."""

import inspect
from functools import reduce

import pytest
import typer

import felsight
from felsight.cli.main import app

# `live` lies above the two instruments, so its functions are named the other way round.
ELSEWHERE = {"streaking live": "live streaking", "xpfs live": "live xpfs", "replay": "live replay"}
# Settings objects that Python callers may give in place of several options.
OBJECTS = {"xpfs simulate": {"light", "motion", "flaws"}}


def commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


COMMANDS = dict(commands(typer.main.get_command(app)))


def keyword(option):
    flag = next(flag for flag in option.opts if flag.startswith("--"))
    return flag.removeprefix("--").replace("-", "_")


def as_typed(default):
    """A default as it would be typed: (8, 22) is "8,22", and an empty list is no option at all."""
    if isinstance(default, list | tuple):
        return ",".join(map(as_typed, default)) or None
    if isinstance(default, int | float) and not isinstance(default, bool):
        return f"{default:g}"
    return None if default is None else str(default)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_and_its_function_have_the_same_options_and_defaults(name):
    function = reduce(getattr, ELSEWHERE.get(name, name).split(), felsight)
    parameters = inspect.signature(function).parameters
    given = COMMANDS[name].params
    options = {keyword(option): option for option in given if option.param_type_name == "option"}
    options.pop("json", None)
    # The command's arguments are the function's first parameters.
    arguments = list(parameters)[: sum(option.param_type_name == "argument" for option in given)]
    assert set(parameters) - set(arguments) - OBJECTS.get(name, set()) == set(options)
    optional = {key: option for key, option in options.items() if not option.required}
    assert {key: as_typed(parameters[key].default) for key in optional} == {
        key: as_typed(option.default) for key, option in optional.items()
    }
