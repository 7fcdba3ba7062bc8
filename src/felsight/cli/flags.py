"""Turn a declared option into a flag or an argument of the command line."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from felsight.core.errors import InputError
from felsight.options.declaring import Option, Options

_LAST_HEADINGS = ("Which shots", "Output", "How the work is done")


def _numbers(option: Option, typed: str) -> list[float] | list[int] | None:
    """Return the numbers of a list such as "8,13", or None for an empty one."""
    are_whole = Sequence[int] in option.types
    try:
        values = [float(word) for word in re.findall(r"[^,;\s]+", typed)]
    except ValueError:
        values = [math.nan]
    if not all(math.isfinite(value) and (value.is_integer() or not are_whole) for value in values):
        kind = "whole numbers" if are_whole else "numbers"
        raise InputError(f"{option.flag} takes {kind} separated by commas, not {typed!r}.")
    if not values and option.default is not None:
        raise InputError(f"{option.flag} is empty. Give it a value, or leave it out.")
    return (list(map(int, values)) if are_whole else values) or None


def _takes_numbers(option: Option) -> bool:
    return Sequence[int] in option.types or Sequence[float] in option.types


def _python_value(option: Option, typed: Any) -> Any:
    if _takes_numbers(option):
        return _numbers(option, typed)
    # A shell variable that was never set must not pass for an option that was left out.
    if Path in option.types and typed == "":
        raise InputError(f"{option.typed.argument or option.flag} is empty. Give it a name, or leave it out.")
    return list(typed) if option.typed.repeats else typed


def _value_settings(option: Option) -> dict[str, Any] | None:
    """Return how click reads the option's value, or None if it takes only Python objects."""
    types = option.types
    if bool in types:
        return {"is_flag": True}
    if option.choices:
        return {"metavar": "|".join(option.choices)}
    if _takes_numbers(option):
        return {"metavar": "N,..."}
    if Path in types:
        return {"metavar": "PATH"}
    return next(({"type": kind} for kind in (str, int, float) if kind in types), None)


def _help(option: Option, others: Sequence[Option]) -> str:
    text = option.help
    for other in others:
        text = text.replace(f"`{other.name}`", other.flag)
    notes = [str(option.limits)] if option.limits else []
    if option.default is True:
        notes.append("default: on")
    elif not option.is_required and option.default is not False and option.default not in (None, ""):
        is_list = isinstance(option.default, tuple)
        notes.append(f"default: {','.join(map(str, option.default)) if is_list else option.default}")
    return f"{text}  [{'; '.join(notes)}]" if notes else text


def _parameter(option: Option, help_text: str, value: dict[str, Any]) -> click.Parameter:
    typed = option.typed
    required = option.is_required or typed.required
    if typed.argument:
        count = -1 if typed.repeats else 1
        return click.Argument([option.name], required, nargs=count, metavar=typed.argument)
    can_be_turned_off = bool in option.types and option.default is not False
    flag = f"{option.flag}/--no-{option.flag.removeprefix('--')}" if can_be_turned_off else option.flag
    names = [option.name, flag, *typed.other_flags]
    return click.Option(names, required=required, multiple=typed.repeats, help=help_text, **value)


class DeclaredCommand(click.Command):
    """A DeclaredCommand takes the options of one class, and lists them under their headings in --help."""

    def __init__(self, name: str, options: type[Options], **settings: Any) -> None:
        super().__init__(name, help=options.__doc__, short_help=options.__doc__, **settings)
        self._declared = {option.name: option for option in options.declared()}
        flags = [
            _parameter(option, _help(option, options.declared()), value)
            for option in options.declared()
            if (value := _value_settings(option))
        ]
        self.params = [*flags, *self.params]

    def typed_values(self, context: click.Context) -> dict[str, Any]:
        """Return the options that the user typed, as the Python function takes them."""
        return {
            name: _python_value(self._declared[name], value)
            for name, value in context.params.items()
            if name in self._declared
            and context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
        }

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            option = self._declared.get(parameter.name or "")
            if option and option.typed.argument:
                sections["Arguments"].append(
                    (option.typed.argument, _help(option, [*self._declared.values()]))
                )
            elif row := parameter.get_help_record(ctx):
                sections.setdefault(option.heading if option else "Output", []).append(row)
        for heading in sorted(sections, key=lambda heading: heading in _LAST_HEADINGS):
            if sections[heading]:
                with formatter.section(heading):
                    formatter.write_dl(sections[heading])
