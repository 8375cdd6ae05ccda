"""Normalize tables too large for memory, and train linear models on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamscale.api import results as _results
from streamscale.core import errors as _errors
from streamscale.core.errors import *
from streamscale.core.version import __version__ as __version__

_FUNCTIONS = {
    "api.scaling": ("describe", "drift", "fit", "merge", "report", "run", "split", "transform"),
    "api.models": ("batches", "evaluate", "predict", "sweep", "train"),
    "interop.export": ("export",),
}
_HOMES = _results.HOMES | {name: home for home, names in _FUNCTIONS.items() for name in names}

if TYPE_CHECKING:
    from streamscale.api.models import *
    from streamscale.api.results import *
    from streamscale.api.scaling import *
    from streamscale.interop.export import export as export
else:
    __all__ = [*_HOMES, *_errors.__all__, "__version__"]
    __dir__ = __all__.copy

    def __getattr__(name: str) -> Any:
        """Import a function or class on first use, so that `--help` and workers need not."""
        if name not in _HOMES:
            raise AttributeError(f"module 'streamscale' has no attribute {name!r}")
        return getattr(import_module(f"streamscale.{_HOMES[name]}"), name)
