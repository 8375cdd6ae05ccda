"""What every group of options shares: its checks, and how options are named and matched."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import FrozenInstanceError, dataclass, field, fields
from fnmatch import fnmatchcase
from functools import cache
from numbers import Integral, Real
from typing import Any, ClassVar, Self, dataclass_transform

from streamscale.core.errors import UsageError
from streamscale.core.spelling import flag
from streamscale.options.declaration import Option


def require(condition: object, message: str) -> None:
    """Raise a UsageError unless the condition holds."""
    if not condition:
        raise UsageError(message)


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a column is one of these names or globs."""
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def as_names(value: str | Iterable[str]) -> tuple[str, ...]:
    """One name or many, as a tuple."""
    return (value,) if isinstance(value, str) else tuple(str(name) for name in value)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Options:
    """A group of options. Each is held to the choices or the least value in its declaration.

    A group is a frozen dataclass whose methods are written once here, since generating them for
    every group would slow each command's start.
    """

    heading: ClassVar[str] = "Running"
    __dataclass_fields__: ClassVar[dict[str, Any]]
    __match_args__: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        dataclass(init=False, repr=False, eq=False)(cls)

    def __init__(self, *values: Any, **given: Any) -> None:
        given.update(zip(self.__match_args__, values, strict=False))
        vars(self).update({f.name: given.pop(f.name, f.default) for f in fields(self)})
        if given:
            raise TypeError(f"{type(self).__name__} has no option {min(given)!r}")
        self.__post_init__()

    def __setattr__(self, name: str, value: object = None) -> None:
        raise FrozenInstanceError(f"cannot change field {name!r}")

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        """Stored fingerprints of jobs, splits and updates are made from this text."""
        shown = (f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if f.repr)
        return f"{type(self).__name__}({', '.join(shown)})"

    @classmethod
    @cache
    def declared(cls) -> list[Option]:
        """The group's options, in order."""
        return [Option.declared(f.name, f.type, f.default, cls.heading) for f in fields(cls)]

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """The group, from those of a function's keywords that belong to it."""
        return cls(**{f.name: given[f.name] for f in fields(cls) if f.name in given})

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def __post_init__(self) -> None:
        for name, kind, default, about in self.declared():
            if (value := getattr(self, name)) is None:
                continue
            if default == ():
                self._set(name, as_names(value))
            elif about.choices:
                allowed = ", ".join(map(str, about.choices))
                message = f"{flag(name)} must be one of {allowed}, not {value!r}."
                require(value in about.choices, message)
            elif about.least is not None and kind in (float, float | None):
                valid = isinstance(value, Real) and about.least <= float(value) < math.inf
                require(valid, f"{flag(name)} must be a finite number, not below {about.least}.")
                self._set(name, float(value))
            elif about.least is not None:
                valid = isinstance(value, Integral) and int(value) >= about.least
                require(valid, f"{flag(name)} must be a whole number, {about.least} or more.")
                self._set(name, int(value))
