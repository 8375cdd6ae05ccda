"""The rules of --encode, and the checks on the options that go with it."""

from typing import Protocol

from streamscale.core.spelling import flag
from streamscale.options.base import matches, require

MOST_BUCKETS = 1 << 24
_WITH_LEVELS = ("ordinal", "onehot", "frequency")
_APPLIES = {"min_count": _WITH_LEVELS, "max_categories": _WITH_LEVELS, "buckets": ("hash",)}


class EncodeOptions(Protocol):
    """The part of `FitOptions` that is read here by name."""

    @property
    def encode(self) -> tuple[str, ...]: ...

    @property
    def by(self) -> tuple[str, ...]: ...

    @property
    def buckets(self) -> int | None: ...


def encode_rules(options: EncodeOptions) -> list[tuple[str, str]]:
    """(column pattern, method); the pattern is empty for the default method."""
    return [(rule.rpartition("=")[0], rule.rpartition("=")[2]) for rule in options.encode]


def encoded_patterns(options: EncodeOptions) -> tuple[str, ...]:
    """The columns that are taken as levels or as groups, and so may hold anything."""
    return (*(pattern for pattern, _ in encode_rules(options) if pattern), *options.by)


def rule_for(options: EncodeOptions, column: str) -> str | None:
    """The method of the last rule whose pattern matches the column."""
    rules = reversed(encode_rules(options))
    return next(
        (method for pattern, method in rules if pattern and matches(column, [pattern])), None
    )


def check_encoding(options: EncodeOptions, known: tuple[str, ...]) -> None:
    rules = encode_rules(options)
    for _, method in rules:
        require(method in known, f"--encode has no method {method!r}. Use {', '.join(known)}.")
    defaults = {method for pattern, method in rules if not pattern}
    require(len(defaults) < 2, "Give one default --encode, and others as COLUMN=METHOD.")
    for name, methods in _APPLIES.items():
        applies = getattr(options, name) is None or any(method in methods for _, method in rules)
        require(applies, f"{flag(name)} applies only with --encode {' or '.join(methods)}.")
    require((options.buckets or 0) <= MOST_BUCKETS, f"--buckets must be {MOST_BUCKETS:,} or fewer.")
