# Generated from _async/ports.py by `make sdk-generate`. Do not edit.
"""Ways into a sandbox's ports."""

from collections.abc import Iterator
from contextlib import suppress

from .. import types
from .._request import Request
from ..errors import ConnectionFailedError
from .http import Http, Scoped
from .websocket import WebSocket


class Tunnel(Scoped):
    """A TCP connection to a port in a sandbox."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._read_all = self._wrote_all = False

    def receive(self) -> bytes:
        """Returns the next bytes, or none once the other side has closed its direction."""
        while not self._read_all:
            message = self._socket.receive()
            if isinstance(message, bytes):
                return message
            self._read_all = message["type"] == "eof"
        return b""

    def send(self, data: bytes) -> None:
        self._socket.send(data)

    def send_eof(self) -> None:
        """Tells the other side that no more will come."""
        self._socket.send({"type": "eof"})
        self._wrote_all = True

    def close(self) -> None:
        # After an eof each way, the server hangs up when it has delivered everything.
        with suppress(ConnectionFailedError):
            while self._read_all and self._wrote_all:
                self._socket.receive()
        self._socket.close()


class Ports:
    """The ports of one sandbox."""

    def __init__(self, http: Http, path: str) -> None:
        self._http = http
        self._path = path

    def expose(self, port: int) -> types.Port:
        """Gives a port an unguessable URL, or returns the one that it has."""
        return self._http.call(types.Port, "POST", self._path, {"port": port})

    def list(self, *, page_size: int = 200) -> Iterator[types.Port]:
        return self._http.list(types.Port, self._path, page_size)

    def delete(self, port: int) -> None:
        """Ends a port's URL, and the connections made through it."""
        self._http.delete(f"{self._path}/{port:d}")

    def connect(self, port: int) -> Tunnel:
        """Opens a TCP connection to a port, which need not have a URL."""
        return Tunnel(WebSocket.connect(self._http, Request("GET", f"{self._path}/{port:d}/tunnel")))
