"""The options of a fit."""

import glob
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Self, TypedDict

from streamscale.core.spelling import flag
from streamscale.options.base import Options, as_names, matches, require
from streamscale.options.declaration import Help
from streamscale.options.methods import METHODS

ENCODINGS = ("ordinal", "onehot", "hash", "frequency", "calendar", "none")
MOST_BUCKETS = 1 << 24
_WITH_LEVELS = ("ordinal", "onehot", "frequency")
_APPLIES = {"min_count": _WITH_LEVELS, "max_categories": _WITH_LEVELS, "buckets": ("hash",)}


class FitOptions(Options):
    """How columns are scaled. A scaler stores these."""

    heading = "Fitting"
    method: Annotated[
        tuple[str, ...],
        Help("{}; COL=METHOD for a column or glob. Default: standard.", "METHOD", METHODS),
    ] = ()
    ddof: Annotated[
        int, Help("The standard deviation divides by n - DDOF. Default: 1.", "0|1", (0, 1))
    ] = 1
    range: Annotated[
        tuple[float, float] | None, Help("What minmax scales to. Default: 0 to 1.", "LO HI")
    ] = None
    clip: Annotated[bool, Help("Hold values within the training range.")] = False
    clip_quantiles: Annotated[
        tuple[float, float] | None,
        Help("Hold values within these training quantiles, such as 0.01 0.99.", "LO HI"),
    ] = None
    # Once checked: None, a value for every column, or rules as for `method`.
    fill: Annotated[
        tuple[str, ...] | str | float | None,
        Help(
            "Impute null and NaN: mean, median or a raw number; COL=VALUE for a column or glob.",
            "VALUE",
        ),
    ] = ()
    flag_missing: Annotated[
        tuple[str, ...], Help("Add COL_missing, true where COL is null or NaN.", "COL")
    ] = ()
    by: Annotated[
        tuple[str, ...], Help("Scale by the statistics of each group of this column.", "COL")
    ] = ()
    encode: Annotated[
        tuple[str, ...],
        Help("Encode text: {}; COL=METHOD for a column or glob.", "METHOD", ENCODINGS),
    ] = ()
    min_count: Annotated[
        int | None, Help("Keep the levels that have this many rows. Default: 1.", "N", least=1)
    ] = None
    max_categories: Annotated[
        int | None,
        Help("Keep the commonest levels. Default: 100,000; 256 for onehot.", "N", least=1),
    ] = None
    buckets: Annotated[
        int | None, Help("How many codes hash gives. Default: 65,536.", "N", least=1)
    ] = None
    quantiles: Annotated[bool, Help("Keep quantiles, by which drift compares distributions.")] = (
        False
    )

    def __post_init__(self) -> None:
        for name in ("method", "encode", "fill"):
            if isinstance(given := getattr(self, name), Mapping):
                self._set(name, [f"{pattern}={value}" for pattern, value in given.items()])
        fill = _checked_fill(self.fill)
        self._set("fill", None)
        super().__post_init__()
        self._set("fill", fill)
        _check_rules("--encode", self.encode_rules, ENCODINGS, "--encode has no method")
        _check_rules("--method", self.rules, METHODS, "There is no method")
        for name, methods in _APPLIES.items():
            is_used = any(method in methods for _, method in self.encode_rules)
            message = f"{flag(name)} applies only with --encode {' or '.join(methods)}."
            require(is_used or getattr(self, name) is None, message)
        require(
            (self.buckets or 0) <= MOST_BUCKETS, f"--buckets must be {MOST_BUCKETS:,} or fewer."
        )
        if self.range is not None:
            self._set("range", tuple(map(float, self.range)))
            valid = len(self.range) == 2 and 0 < self.range[1] - self.range[0] < math.inf
            require(valid, "--range takes two finite numbers, LO below HI.")
            uses_minmax = any(method == "minmax" for _, method in self.rules)
            require(uses_minmax, "--range applies only with --method minmax.")
        if self.clip_quantiles is not None:
            self._set("clip_quantiles", ends := tuple(map(float, self.clip_quantiles)))
            valid = len(ends) == 2 and 0 <= ends[0] < ends[1] <= 1
            require(valid, "--clip-quantiles takes two fractions, LO below HI, such as 0.01 0.99.")

    @property
    def rules(self) -> list[tuple[str, str]]:
        """(column pattern, method); the pattern is empty for the default method."""
        return _rules(self.method)

    @property
    def fill_rules(self) -> list[tuple[str, str]]:
        """(column pattern, value), where --fill names columns."""
        return _rules(self.fill) if isinstance(self.fill, tuple) else []

    @property
    def encode_rules(self) -> list[tuple[str, str]]:
        return _rules(self.encode)

    @property
    def level_patterns(self) -> tuple[str, ...]:
        """The columns that are taken as levels or as groups, and so may hold anything."""
        return (*(pattern for pattern, _ in self.encode_rules if pattern), *self.by)

    def among(self, columns: Collection[str]) -> Self:
        """These options, with each rule that names one of the columns held to that one."""
        changed: dict[str, Any] = {}
        given = {"method": self.rules, "fill": self.fill_rules, "encode": self.encode_rules}
        for name, rules in given.items():
            if (held := [(_unambiguous(p, columns), value) for p, value in rules]) != rules:
                changed[name] = _texts(held)
        return replace(self, **changed)

    def named_encoding(self, column: str) -> str | None:
        """The method that --encode COLUMN=METHOD gives a column."""
        return _ruling([rule for rule in self.encode_rules if rule[0]], column)

    def method_of(self, column: str) -> str:
        return _ruling(self.rules, column) or "standard"

    def fill_of(self, column: str) -> str | float | None:
        if not isinstance(self.fill, tuple):
            return self.fill
        value = _ruling(self.fill_rules, column)
        return value and _fill_value(value)


def _rules(texts: Iterable[str]) -> list[tuple[str, str]]:
    return [(text.rpartition("=")[0], text.rpartition("=")[2]) for text in texts]


def _unambiguous(pattern: str, columns: Collection[str]) -> str:
    """A column's own name is no glob, so x[0] is escaped where it would take x0 too."""
    if pattern not in columns or (escaped := glob.escape(pattern)) == pattern:
        return pattern
    return escaped if any(n != pattern and matches(n, [pattern]) for n in columns) else pattern


def _texts(rules: Iterable[tuple[str, object]]) -> tuple[str, ...]:
    return tuple(f"{pattern}={value}" if pattern else str(value) for pattern, value in rules)


def _check_rules(
    option: str, rules: list[tuple[str, str]], known: Collection[str], unknown: str
) -> None:
    for _, method in rules:
        require(method in known, f"{unknown} {method!r}. Use {', '.join(known)}.")
    defaults = {method for pattern, method in rules if not pattern}
    require(len(defaults) < 2, f"Give one default {option}, and others as COLUMN=METHOD.")


def _ruling(rules: list[tuple[str, str]], column: str) -> str | None:
    """The value of the last rule that matches the column, else of the last without a pattern."""
    defaults = [value for pattern, value in rules if not pattern]
    matched = [value for pattern, value in rules if pattern and matches(column, [pattern])]
    return [None, *defaults, *matched][-1]


def _fill_value(text: str) -> str | float:
    if text in ("mean", "median"):
        return text
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    require(math.isfinite(number), f"--fill takes mean, median or a finite number, not {text!r}.")
    return number


def _checked_fill(given: object) -> tuple[str, ...] | str | float | None:
    """In one spelling, so that `merge` sees that 0 and 0.0 are alike."""
    texts = as_names(given) if isinstance(given, Iterable) else [str(given)] * (given is not None)
    rules = [(pattern, _fill_value(value)) for pattern, value in _rules(texts)]
    if any(pattern for pattern, _ in rules):
        return _texts(rules)
    return rules[-1][1] if rules else None


class FitKeywords(TypedDict, total=False):
    """The same options, as type checkers need them listed."""

    method: str | Iterable[str] | Mapping[str, str]
    range: Sequence[float] | None
    clip: bool
    clip_quantiles: Sequence[float] | None
    fill: str | float | Iterable[str] | Mapping[str, str | float] | None
    flag_missing: str | Iterable[str]
    by: str | Iterable[str]
    encode: str | Iterable[str] | Mapping[str, str]
    min_count: int | None
    max_categories: int | None
    buckets: int | None
    quantiles: bool
