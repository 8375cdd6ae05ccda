"""How an option is declared: `name: Annotated[type, Help(...)] = default`.

That goes in a group's class or, for an option of one job, in the function's signature. The
run-time check, the flag, the docstring and docs/commands.md all follow from it.
"""

from collections.abc import Collection
from typing import Any, NamedTuple


class Help(NamedTuple):
    """What an option means, and which values of its type it takes."""

    text: str  # "{}" stands for the choices
    metavar: str | None = None  # FILE, DIR, OUT and DATA are paths; DATA may be repeated
    choices: Collection[object] = ()
    least: float | None = None
    group: str = ""  # the heading in --help
    required: bool = False  # on the command line, though not in Python
    python_only: bool = False

    @property
    def meaning(self) -> str:
        """The text, with the choices as they are now."""
        return self.text.replace("{}", ", ".join(map(str, self.choices)))


class Option(NamedTuple):
    """A declaration, read back."""

    name: str
    type: Any
    default: Any
    help: Help

    @classmethod
    def declared(cls, name: str, annotated: Any, default: Any, group: str = "") -> "Option":
        """Take `Annotated[type, Help(...)]` apart."""
        [about] = annotated.__metadata__
        return cls(name, annotated.__origin__, default, about._replace(group=about.group or group))
