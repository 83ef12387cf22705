"""Commands on a terminal."""

from collections.abc import Callable
from typing import Any

from .. import types
from .._json import decode
from .._output import Chunk, Reader
from .._refusal import refusal
from .._request import Backoff, Request
from .._twins import AsyncLock, async_sleep
from ..errors import AmberboxError, ConnectionFailedError
from .http import AsyncHttp
from .process import AsyncExecution
from .websocket import AsyncWebSocket


class AsyncTerminal(AsyncExecution):
    """A command on a terminal, whose screen a loop yields. It reconnects by itself."""

    def __init__(self, http: AsyncHttp, sandbox_path: str, id: str, offset: int) -> None:
        super().__init__(http, sandbox_path, id)
        self._screen = Reader("stdout", offset)
        self._size: dict[str, int] = {}
        self._backoff = Backoff(http.retry_for)
        self._socket: AsyncWebSocket | None = None
        self._connecting = AsyncLock()
        self._closed = False

    @property
    def offset(self) -> int:
        """How many bytes of output have been read or skipped."""
        return self._screen.offset

    async def __anext__(self) -> Chunk:
        while not self._closed:
            match await self._use(AsyncWebSocket.receive):
                case bytes(data):
                    return self._screen.take(data)
                case {"type": "offset", "offset": offset}:
                    self._screen.offset = offset
                case {"type": "exit", "execution": execution}:
                    self.result = decode(types.Execution, execution)
                    await self.aclose()
                case {"type": "error", "error": error}:
                    raise refusal(error)
        raise StopAsyncIteration

    async def write(self, keys: str | bytes) -> None:
        """Types keys, which wakes the sandbox. Only keys that are in flight when a connection breaks can be lost."""
        await self._use(lambda socket: socket.send(keys.encode() if isinstance(keys, str) else keys))

    async def resize(self, *, rows: int, cols: int) -> None:
        self._size = {"rows": rows, "cols": cols}
        await self._use(lambda socket: socket.send({"type": "resize", **self._size}))

    async def aclose(self) -> None:
        self._closed = True
        if self._socket:
            await self._socket.aclose()

    async def _connect(self, *, patient: bool) -> AsyncWebSocket:
        async with self._connecting:
            if self._closed:
                raise AmberboxError(f"terminal {self.id} is closed")
            if not self._socket:
                query = {"execution_id": self.id, "offset": self.offset, **self._size}
                request = Request("GET", f"{self._sandbox_path}/terminal", query=query, patient=patient)
                self._socket = await AsyncWebSocket.connect(self._http, request)
            return self._socket

    async def _use(self, action: Callable[[AsyncWebSocket], Any]) -> Any:
        """Calls `action` until it meets a connection that works, or the terminal is closed."""
        while True:
            socket = await self._connect(patient=True)
            try:
                result = await action(socket)
            except ConnectionFailedError as error:
                if self._closed:
                    return None
                if self._socket is socket:  # A reader and a writer may both find it broken.
                    self._socket = None
                    await socket.aclose()
                await async_sleep(self._backoff.pause_after(error))
            else:
                self._backoff.reset()
                return result
