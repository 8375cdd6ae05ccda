"""Makes a command's arguments and flags from the options of its public function."""

from inspect import Parameter
from typing import TYPE_CHECKING, Any, get_args, get_origin

import click

import streamscale
from streamscale.core.spelling import flag

if TYPE_CHECKING:
    from streamscale.options.declaration import Option

_PATH = click.Path(readable=False)


class Flag(click.Option):
    """Unset, it is None, so that the called function's default applies."""

    def __init__(self, names: str, help: str, group: str = "", **settings: Any) -> None:
        if not settings.get("multiple") and not settings.get("required"):
            settings["default"] = None
        super().__init__(names.split(), help=help, **settings)
        self.group = group


def parameters(function: str, further: tuple[Flag, ...]) -> list[click.Parameter]:
    """The function's first parameter is the argument. `further` flags add to or replace others."""
    first, *others = getattr(streamscale, function)._options.values()
    metavar = first.help.metavar or ""
    nargs = -1 if metavar.endswith("...") else 1
    argument = click.Argument([first.name], True, nargs=nargs, metavar=metavar, type=_PATH)
    flags = [_flag(option) for option in others if not option.help.python_only]
    flags += [
        *further,
        Flag("--json", "Print the result as one JSON object.", "Running", is_flag=True),
    ]
    if function != "export":  # which prints nothing but its answer
        quiet = "No progress and no summary; warnings still show."
        flags.append(Flag("-q --quiet", quiet, "Running", is_flag=True))
    return [argument, *{each.name: each for each in flags}.values()]


def _flag(option: "Option") -> Flag:
    name, kind, default, about = option
    names, text = "-o --out" if name == "out" else flag(name), about.meaning
    if kind in (bool, bool | None):
        negation = "" if kind is bool else "/" + flag(f"no_{name}")
        return Flag(names + negation, text, about.group, is_flag=True)
    multiple, nargs = default == () or about.metavar == "DATA", 1
    kinds = [part for part in get_args(kind) or [kind] if part is not type(None)]
    if get_origin(kinds[0]) is tuple and not multiple:
        nargs, kinds = len(get_args(kinds[0])), [get_args(kinds[0])[0]]
    parser: Any = kinds[0] if kinds in ([int], [float]) else str
    if about.metavar in ("FILE", "DIR", "OUT", "DATA"):
        parser = _PATH
    elif about.choices and parser is str and not multiple:
        parser = click.Choice(list(about.choices), case_sensitive=False)
    required = about.required or default is Parameter.empty
    settings = {"type": parser, "nargs": nargs, "multiple": multiple, "required": required}
    text += " Repeatable." * multiple
    return Flag(names, text, about.group, metavar=about.metavar, **settings)
