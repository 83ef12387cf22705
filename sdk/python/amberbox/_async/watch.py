"""Changes to files, as they happen."""

from dataclasses import replace
from typing import Self

from .. import types
from .._json import decode
from .events import AsyncEvents
from .http import AsyncScoped


class AsyncWatch(AsyncScoped):
    """The changes that a loop yields. An overflow event stands wherever some may have been missed."""

    def __init__(self, events: AsyncEvents) -> None:
        self._events = events

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> types.FileEvent:
        _, data = await self._events.receive()
        change = decode(types.FileEvent, data)
        return replace(change, type="overflow") if change.type == "ready" else change

    async def aclose(self) -> None:
        await self._events.aclose()
