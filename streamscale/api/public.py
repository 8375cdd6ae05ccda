"""Makes a function public: its arguments are checked, and `help()` shows every keyword."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from inspect import Parameter, Signature, cleandoc, signature
from typing import Any, get_args

from streamscale.core.errors import StreamscaleError, UsageError, suggestion
from streamscale.core.spelling import CHOICES, SWITCHES
from streamscale.options import SHARED, flag
from streamscale.options.declaration import Option
from streamscale.options.typecheck import Params, Result, checked, conformed

_PLACEMENT = ("workers", "memory", "scheduler", "client")  # any of which may rule a worker out


def public(function: Callable[Params, Result]) -> Callable[Params, Result]:
    """For a function whose parameters each carry a `Help`, and end in `**options: Unpack[...]`."""
    written, strict = signature(function), checked(function)
    *named, rest = written.parameters.values()
    listed = get_args(rest.annotation)[0].__annotations__
    shared = {name: option for name, option in SHARED.items() if name in listed}
    options = {p.name: Option.declared(p.name, p.annotation, p.default) for p in named} | shared

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        given = {}
        for name, value in keywords.items():
            if name not in options:
                raise UsageError(f"There is no option {name!r} here. {suggestion(name, options)}")
            if name not in shared:
                given[name] = value
            elif value is not None:
                given[name] = conformed(name, value, shared[name].type)
        is_verbose, data = given.get("verbose"), args[0] if args else given.get("data")
        may_spawn = "workers" in shared and isinstance(data, str | os.PathLike | tuple)
        try:
            with ExitStack() as stack:
                if is_verbose:
                    stack.enter_context(_logging())
                if may_spawn and given.keys().isdisjoint(_PLACEMENT):
                    from streamscale.executors.processes import head_start

                    stack.enter_context(head_start())
                result = strict(*args, **given)
            return _logged(result) if is_verbose and isinstance(result, Iterator) else result
        except StreamscaleError as error:
            error.paths = list(_paths_like_flags([*args, *keywords.values()]))
            raise

    shown = [p.replace(annotation=_plain(options[p.name].type)) for p in named] + [
        Parameter(name, Parameter.KEYWORD_ONLY, default=option.default, annotation=listed[name])
        for name, option in shared.items()
    ]
    gives = _plain(written.return_annotation)
    vars(call)["__signature__"] = Signature(shown, return_annotation=gives)
    _teach_spelling(options[p.name] for p in named)
    arguments = "".join(f"    {name}: {option.help.meaning}\n" for name, option in options.items())
    call.__doc__ = f"{cleandoc(function.__doc__ or '')}\n\nArgs:\n{arguments}"
    call.__module__ = "streamscale"
    vars(call)["_options"] = options  # from which the command line makes its flags
    return call


def _teach_spelling(options: Iterable[Option]) -> None:
    """Let messages name these options as keywords."""
    for name, kind, _, about in options:
        if kind in (bool, bool | None):
            SWITCHES.update({flag(name): f"{name}=True", flag(f"no_{name}"): f"{name}=False"})
        else:
            CHOICES.setdefault(flag(name), about.choices)


_teach_spelling(SHARED.values())


def _plain(kind: Any) -> Any:
    """A quoted annotation as text, with the names that `streamscale` exports."""
    kind = getattr(kind, "__forward_arg__", kind)
    return kind.replace("results.", "") if isinstance(kind, str) else kind


def _paths_like_flags(values: Any) -> Iterator[str]:
    """The file names among a call's arguments that a message could take for its flags."""
    for value in values:
        if isinstance(value, list | tuple):
            yield from _paths_like_flags(value)
        elif isinstance(value, str | os.PathLike):
            yield from (part for part in str(value).split(os.sep) if "--" in part)


@contextmanager
def _logging() -> Iterator[None]:
    """Show on standard error what the package logs at INFO."""
    import logging

    logger, handler = logging.getLogger("streamscale"), logging.StreamHandler()
    level = logger.level
    logger.setLevel(min(logging.INFO, logger.getEffectiveLevel()))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _logged(items: Iterator[Any]) -> Iterator[Any]:
    """Log while each item is made, and not while the caller has it."""
    step = _logging()(lambda: next(items, None))
    while (item := step()) is not None:
        yield item
