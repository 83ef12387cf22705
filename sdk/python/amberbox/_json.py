"""Converts between JSON and the classes of amberbox.types."""

import json
from collections.abc import Callable
from dataclasses import is_dataclass
from datetime import datetime
from functools import cache
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")


def encode(fields: object) -> bytes:
    return json.dumps(fields, default=_time, allow_nan=False).encode()


def _time(value: object) -> str:
    if not isinstance(value, datetime):
        raise TypeError(f"a request cannot hold a {type(value).__name__}")
    if value.utcoffset() is None:
        raise ValueError("a time needs a zone, as in datetime.now(UTC)")
    return value.isoformat()


def decode(kind: type[T], value: object) -> T:
    """Builds a dataclass, and ignores the fields that a newer server has added."""
    return cast(T, _decoder(cast(Any, kind))(value))


@cache
def _decoder(hint: Any) -> Callable[[Any], Any]:
    if hint is datetime:
        return datetime.fromisoformat
    if isinstance(hint, type) and is_dataclass(hint):
        fields = {name: _decoder(field) for name, field in get_type_hints(hint).items()}
        return lambda value: hint(**{name: read(value[name]) for name, read in fields.items() if name in value})
    if get_origin(hint) is UnionType:
        present = _decoder(get_args(hint)[0])
        return lambda value: None if value is None else present(value)
    if get_origin(hint) is list:
        item = _decoder(get_args(hint)[0])
        return lambda values: [item(value) for value in values]
    return lambda value: value
