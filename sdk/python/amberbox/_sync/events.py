# Generated from _async/events.py by `make sdk-generate`. Do not edit.
"""Reads server-sent events."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import httpx

from .._refusal import connection_errors, refusal
from .._request import EVENTS, Backoff, Request
from .._twins import sleep
from ..errors import ConnectionFailedError
from .http import Http, Scoped


class Events(Scoped):
    """A stream of events. If it has a way to `resume`, it outlasts a broken connection."""

    def __init__(self, http: Http, resume: Callable[[], Request] | None = None) -> None:
        self._http = http
        self._resume = resume
        self._backoff = Backoff(http.retry_for if resume else 0)
        self._reply: httpx.Response | None = None
        self._blocks: Iterator[bytes] | None = None
        self._was_open = False
        self._closed = False

    def open(self, request: Request) -> httpx.Response:
        request = replace(request, headers={"Accept": EVENTS}, patient=self._was_open)
        self._reply = self._http.send(request, stream=True)
        self._blocks, self._was_open = self._split(self._reply), True
        return self._reply

    def receive(self) -> tuple[str, Any]:
        """Returns the next event's name and data, or raises the one named error. Once closed, it ends the loop."""
        while not self._closed:
            if self._resume and not self._blocks:
                self.open(self._resume())
                continue
            try:
                block = self._next_block()
            except ConnectionFailedError as error:
                self._disconnect()
                if not self._closed:
                    sleep(self._backoff.pause_after(error))
                continue
            self._backoff.reset()
            name, found, data = block.removeprefix(b"event: ").partition(b"\ndata: ")
            if name == b"error":
                self._disconnect()
                raise refusal(json.loads(data)["error"])
            if found and not self._closed:  # A keep-alive has no data.
                return name.decode(), json.loads(data)
        self._disconnect()  # It may have been closed while it was connecting.
        raise StopIteration

    def finish(self) -> None:
        """Reads past the last event, which lets the connection be used again."""
        with suppress(ConnectionFailedError):
            self._next_block()
        self.close()

    def close(self) -> None:
        self._closed = True
        self._disconnect()

    def _disconnect(self) -> None:
        self._blocks = None
        if self._reply:
            self._reply.close()

    def _next_block(self) -> bytes:
        block = next(self._blocks, None) if self._blocks else None
        if block is None:
            raise ConnectionFailedError(f"{self._http.url} ended a stream early")
        return block

    def _split(self, reply: httpx.Response) -> Iterator[bytes]:
        # Not by httpx's lines, which also end at characters that a file name may hold.
        rest = b""
        with connection_errors(self._http.url):
            for chunk in reply.iter_bytes():
                *blocks, rest = (rest + chunk).split(b"\n\n")
                for block in blocks:
                    yield block
