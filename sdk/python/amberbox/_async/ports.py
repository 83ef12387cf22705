"""Ways into a sandbox's ports."""

from collections.abc import AsyncIterator
from contextlib import suppress

from .. import types
from .._request import Request
from ..errors import ConnectionFailedError
from .http import AsyncHttp, AsyncScoped
from .websocket import AsyncWebSocket


class AsyncTunnel(AsyncScoped):
    """A TCP connection to a port in a sandbox."""

    def __init__(self, socket: AsyncWebSocket) -> None:
        self._socket = socket
        self._read_all = self._wrote_all = False

    async def receive(self) -> bytes:
        """Returns the next bytes, or none once the other side has closed its direction."""
        while not self._read_all:
            message = await self._socket.receive()
            if isinstance(message, bytes):
                return message
            self._read_all = message["type"] == "eof"
        return b""

    async def send(self, data: bytes) -> None:
        await self._socket.send(data)

    async def send_eof(self) -> None:
        """Tells the other side that no more will come."""
        await self._socket.send({"type": "eof"})
        self._wrote_all = True

    async def aclose(self) -> None:
        # After an eof each way, the server hangs up when it has delivered everything.
        with suppress(ConnectionFailedError):
            while self._read_all and self._wrote_all:
                await self._socket.receive()
        await self._socket.aclose()


class AsyncPorts:
    """The ports of one sandbox."""

    def __init__(self, http: AsyncHttp, path: str) -> None:
        self._http = http
        self._path = path

    async def expose(self, port: int) -> types.Port:
        """Gives a port an unguessable URL, or returns the one that it has."""
        return await self._http.call(types.Port, "POST", self._path, {"port": port})

    def list(self, *, page_size: int = 200) -> AsyncIterator[types.Port]:
        return self._http.list(types.Port, self._path, page_size)

    async def delete(self, port: int) -> None:
        """Ends a port's URL, and the connections made through it."""
        await self._http.delete(f"{self._path}/{port:d}")

    async def connect(self, port: int) -> AsyncTunnel:
        """Opens a TCP connection to a port, which need not have a URL."""
        return AsyncTunnel(await AsyncWebSocket.connect(self._http, Request("GET", f"{self._path}/{port:d}/tunnel")))
