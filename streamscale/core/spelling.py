"""Rewrites the flags in a message as Python keywords: `--loss logistic` as `loss="logistic"`."""

import re
from collections.abc import Collection, Iterable
from importlib import import_module

# Filled as the public functions are defined. For a switch, its keyword argument in full.
SWITCHES: dict[str, str] = {}
CHOICES: dict[str, Collection[object]] = {}  # for each flag that takes a value; often empty

_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_FLAG = r"(?<![^\s(])(?P<flag>--[a-z0-9-]+)(?![\w/\\-]|\.\w)"  # and no part of a path
_VALUE = rf"(?:[ =](?P<value>{_QUOTED}|[\w*]\S*?(?=[.,;:`]?(?:\s|$))))?"


def flag(name: str) -> str:
    """An option's name on the command line, which is also how messages are written."""
    return "--" + name.replace("_", "-")


def with_keywords(message: str, paths: Iterable[str] = ()) -> str:
    """Quoted text, such as a column's name, and any of `paths` are the user's, and stay."""
    if "--" not in message:
        return message
    import_module("streamscale.api.models")  # a program may have used a scaler and no function
    kept = "|".join([*map(re.escape, paths), _QUOTED])
    return re.sub(f"{kept}|{_FLAG}{_VALUE}", _keyword, message)


def _keyword(found: re.Match[str]) -> str:
    flag, value = found["flag"], found["value"] or ""
    if flag in SWITCHES:
        return SWITCHES[flag] + found[0].removeprefix(flag)
    if flag not in CHOICES:
        return found[0]
    name = flag[2:].replace("-", "_")
    if re.fullmatch(rf"{_QUOTED}|[\d.]+(e[-+]\d+)?", value):
        return f"{name}={value}"
    if value in CHOICES[flag] or re.search(r"[\d=]", value):  # else the sentence's next word
        return f'{name}="{value}"'
    return f"`{name}`" + found[0].removeprefix(flag)
