# Generated from _async/watch.py by `make sdk-generate`. Do not edit.
"""Changes to files, as they happen."""

from dataclasses import replace
from typing import Self

from .. import types
from .._json import decode
from .events import Events
from .http import Scoped


class Watch(Scoped):
    """The changes that a loop yields. An overflow event stands wherever some may have been missed."""

    def __init__(self, events: Events) -> None:
        self._events = events

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> types.FileEvent:
        _, data = self._events.receive()
        change = decode(types.FileEvent, data)
        return replace(change, type="overflow") if change.type == "ready" else change

    def close(self) -> None:
        self._events.close()
