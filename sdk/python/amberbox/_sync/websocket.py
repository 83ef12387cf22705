# Generated from _async/websocket.py by `make sdk-generate`. Do not edit.
"""A WebSocket on one of httpx's connections, so that it has the same TLS, errors and retries as any call."""

import json
import os
from base64 import b64encode
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import httpcore
import httpx
from wsproto import events
from wsproto.connection import CLIENT, Connection, ConnectionState

from .._refusal import connection_errors
from .._request import Request
from .._twins import Lock
from ..errors import ApiError, ConnectionFailedError
from .http import Http

_MAX_FRAME_BYTES = 1 << 20


class WebSocket:
    """Its binary frames are bytes, and its text frames are controls. One caller may read while another writes."""

    def __init__(self, url: str, reply: httpx.Response) -> None:
        self._url = url
        self._reply = reply
        self._stream: httpcore.NetworkStream = reply.extensions["network_stream"]
        self._protocol = Connection(CLIENT)
        self._writing = Lock()
        self._text = ""

    @classmethod
    def connect(cls, http: Http, request: Request) -> Self:
        upgrade = {
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": b64encode(os.urandom(16)).decode(),
        }
        reply = http.send(replace(request, headers=upgrade), stream=True)
        if reply.status_code != 101:
            reply.close()
            raise ApiError(f"{http.url} did not open a WebSocket; does a proxy stop them?", status=reply.status_code)
        return cls(http.url, reply)

    def receive(self) -> bytes | dict[str, Any]:
        """Returns some bytes or a control, and fails once the connection has ended."""
        while True:
            for event in self._protocol.events():
                if isinstance(event, events.BytesMessage) and event.data:
                    return bytes(event.data)
                if isinstance(event, events.Ping):
                    self._write(event.response())
                if isinstance(event, events.TextMessage):
                    self._text += event.data
                    if event.message_finished:
                        control, self._text = self._text, ""
                        return dict(json.loads(control))
            self._require_open()
            with connection_errors(self._url):
                self._protocol.receive_data(self._stream.read(1 << 16) or None)

    def send(self, message: bytes | dict[str, Any]) -> None:
        if isinstance(message, dict):
            self._write(events.TextMessage(json.dumps(message)))
            return
        for start in range(0, len(message), _MAX_FRAME_BYTES):
            self._write(events.BytesMessage(message[start : start + _MAX_FRAME_BYTES]))

    def close(self) -> None:
        # The server's answer wakes a reader on another thread.
        if not self._writing.locked():
            with suppress(ConnectionFailedError):
                self._write(events.CloseConnection(1000))
        self._reply.close()

    def _write(self, event: events.Event) -> None:
        with self._writing:
            self._require_open()
            with connection_errors(self._url):
                self._stream.write(self._protocol.send(event))

    def _require_open(self) -> None:
        if self._protocol.state is not ConnectionState.OPEN or self._reply.is_closed:
            raise ConnectionFailedError(f"the connection to {self._url} was cut")
