"""The JSON files that streamscale stores: strict, versioned, and exact to the last bit."""

import hashlib
import io
import json
import math
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeVar

from streamscale.core import limits
from streamscale.core.errors import InputError, UsageError
from streamscale.storage import Location

VERSIONS = {"scaler": 2, "model": 2, "run": 2, "mark": 1}  # the newest of each kind
# What a reader raises on JSON that lacks the form it expects.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
Address = str | os.PathLike | Location
Parsed = TypeVar("Parsed")


def digest(content: object) -> str:
    """A short fingerprint of anything that JSON can hold."""
    text = json.dumps(content, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


_dumps = json.JSONEncoder(allow_nan=False).encode


def _floats(array: Any) -> str:
    """A NumPy array of finite floats. Arrow finds their shortest digits five times as fast."""
    from streamscale.core import kernels

    if array.ndim > 1:
        return f"[{', '.join(map(_floats, array))}]"
    return f"[{kernels.listed(array)}]"


def _lines(value: Any, indent: str = "") -> Iterator[str]:
    """A line for each key, and for each object in a list. A wide table has one for each column."""
    inner = indent + "  "
    if isinstance(value, list) and value and isinstance(value[0], dict):
        for place, item in enumerate(value):
            yield from (",\n" if place else "[\n", inner, _dumps(item))
        yield f"\n{indent}]"
    elif isinstance(value, dict) and value:
        for place, (key, item) in enumerate(value.items()):
            yield f"{',' if place else '{'}\n{inner}{_dumps(key)}: "
            is_one_line = len(value) > 100 and isinstance(item, dict | list)
            yield from [_dumps(item)] if is_one_line else _lines(item, inner)
        yield f"\n{indent}}}"
    elif getattr(value, "ndim", 0):
        yield _floats(value)
    else:
        yield _dumps(value)


def encode(kind: str, body: Mapping[str, Any]) -> bytes:
    head, content = {"format": f"streamscale.{kind}", "version": VERSIONS[kind]}, io.BytesIO()
    content.writelines(map(str.encode, _lines(head | dict(body))))  # joins would copy it often
    content.write(b"\n")
    limits.check(content.tell(), limits.DOCUMENT_BYTES, f"The size of the {kind} file in bytes")
    return content.getvalue()


def save(address: Address, kind: str, body: Mapping[str, Any]) -> None:
    location = Location.of(address)
    location.parent.make_folder()
    with location.writer() as file:
        file.write(encode(kind, body))
        file.flush()
        os.fsync(file.fileno())


def finite(number: Any) -> float:
    if isinstance(number, str) or not math.isfinite(number):
        raise ValueError(f"{number!r} is not a finite number")
    return float(number)


class Unknown(Exception):
    """Something stored that this release does not know, and so must not pass over."""

    def refusal(self, where: object) -> InputError:
        return InputError(
            f"{where} is damaged, or from a newer streamscale: it has {self}, which this one does "
            "not know. Upgrade streamscale."
        )


def known_keys(stored: Mapping[str, Any], keys: Collection[str]) -> Mapping[str, Any]:
    """Give back a stored object, if it has no key but these. Readers ask this at every depth."""
    for key in stored:
        if key not in keys:
            raise Unknown(f"the key {key[:80]!r}")
    return stored


def load(address: Address, parsers: Mapping[str, Callable[[Any], Parsed]]) -> Parsed:
    """Read a file of one of the kinds that `parsers` names."""
    wanted = " or ".join(parsers)
    if not isinstance(address, Address):
        raise UsageError(f"Expected a {wanted} or its path, not a {type(address).__name__}.")
    location = Location.of(address)
    entry = location.stat()
    if entry is None or entry.is_folder:
        raise InputError(f"There is no {wanted} file at {location}.")
    limits.check(entry.size, limits.DOCUMENT_BYTES, f"{location}: the size in bytes")
    try:
        body = json.loads(location.read_all(), parse_constant=finite)
        kind = body.pop("format").removeprefix("streamscale.")
        if kind not in parsers:
            raise InputError(f"{location} holds a {kind}, where a {wanted} is needed.")
        check_version(kind, body.pop("version"), location)
        return parsers[kind](body)
    except Unknown as unknown:
        raise unknown.refusal(location) from None
    except MALFORMED as error:
        reason = f"no {error}" if isinstance(error, KeyError) else str(error)[:120]
        raise InputError(f"{location} is damaged, or is no {wanted} file ({reason}).") from error


def check_version(kind: str, version: int, where: object) -> None:
    if version > (newest := VERSIONS[kind]):
        raise InputError(
            f"{where} has format version {version}, from a newer streamscale; this one reads up "
            f"to version {newest}. Upgrade streamscale."
        )
