"""Reads server-sent events."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import httpx

from .._refusal import connection_errors, refusal
from .._request import EVENTS, Backoff, Request
from .._twins import async_sleep
from ..errors import ConnectionFailedError
from .http import AsyncHttp, AsyncScoped


class AsyncEvents(AsyncScoped):
    """A stream of events. If it has a way to `resume`, it outlasts a broken connection."""

    def __init__(self, http: AsyncHttp, resume: Callable[[], Request] | None = None) -> None:
        self._http = http
        self._resume = resume
        self._backoff = Backoff(http.retry_for if resume else 0)
        self._reply: httpx.Response | None = None
        self._blocks: AsyncIterator[bytes] | None = None
        self._was_open = False
        self._closed = False

    async def open(self, request: Request) -> httpx.Response:
        request = replace(request, headers={"Accept": EVENTS}, patient=self._was_open)
        self._reply = await self._http.send(request, stream=True)
        self._blocks, self._was_open = self._split(self._reply), True
        return self._reply

    async def receive(self) -> tuple[str, Any]:
        """Returns the next event's name and data, or raises the one named error. Once closed, it ends the loop."""
        while not self._closed:
            if self._resume and not self._blocks:
                await self.open(self._resume())
                continue
            try:
                block = await self._next_block()
            except ConnectionFailedError as error:
                await self._disconnect()
                if not self._closed:
                    await async_sleep(self._backoff.pause_after(error))
                continue
            self._backoff.reset()
            name, found, data = block.removeprefix(b"event: ").partition(b"\ndata: ")
            if name == b"error":
                await self._disconnect()
                raise refusal(json.loads(data)["error"])
            if found and not self._closed:  # A keep-alive has no data.
                return name.decode(), json.loads(data)
        await self._disconnect()  # It may have been closed while it was connecting.
        raise StopAsyncIteration

    async def finish(self) -> None:
        """Reads past the last event, which lets the connection be used again."""
        with suppress(ConnectionFailedError):
            await self._next_block()
        await self.aclose()

    async def aclose(self) -> None:
        self._closed = True
        await self._disconnect()

    async def _disconnect(self) -> None:
        self._blocks = None
        if self._reply:
            await self._reply.aclose()

    async def _next_block(self) -> bytes:
        block = await anext(self._blocks, None) if self._blocks else None
        if block is None:
            raise ConnectionFailedError(f"{self._http.url} ended a stream early")
        return block

    async def _split(self, reply: httpx.Response) -> AsyncIterator[bytes]:
        # Not by httpx's lines, which also end at characters that a file name may hold.
        rest = b""
        with connection_errors(self._http.url):
            async for chunk in reply.aiter_bytes():
                *blocks, rest = (rest + chunk).split(b"\n\n")
                for block in blocks:
                    yield block
