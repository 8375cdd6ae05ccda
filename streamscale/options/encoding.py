"""Which columns the options of a fit take as levels or groups."""

from streamscale.options.fitting import FitOptions


def encoded_patterns(options: FitOptions) -> tuple[str, ...]:
    """The columns that are taken as levels or as groups, and so may hold anything."""
    return (*(pattern for pattern, _ in options.encode_rules if pattern), *options.by)
