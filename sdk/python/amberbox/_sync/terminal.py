# Generated from _async/terminal.py by `make sdk-generate`. Do not edit.
"""Commands on a terminal."""

from collections.abc import Callable
from typing import Any

from .. import types
from .._json import decode
from .._output import Chunk, Reader
from .._refusal import refusal
from .._request import Backoff, Request
from .._twins import Lock, sleep
from ..errors import AmberboxError, ConnectionFailedError
from .http import Http
from .process import Execution
from .websocket import WebSocket


class Terminal(Execution):
    """A command on a terminal, whose screen a loop yields. It reconnects by itself."""

    def __init__(self, http: Http, sandbox_path: str, id: str, offset: int) -> None:
        super().__init__(http, sandbox_path, id)
        self._screen = Reader("stdout", offset)
        self._size: dict[str, int] = {}
        self._backoff = Backoff(http.retry_for)
        self._socket: WebSocket | None = None
        self._connecting = Lock()
        self._closed = False

    @property
    def offset(self) -> int:
        """How many bytes of output have been read or skipped."""
        return self._screen.offset

    def __next__(self) -> Chunk:
        while not self._closed:
            match self._use(WebSocket.receive):
                case bytes(data):
                    return self._screen.take(data)
                case {"type": "offset", "offset": offset}:
                    self._screen.offset = offset
                case {"type": "exit", "execution": execution}:
                    self.result = decode(types.Execution, execution)
                    self.close()
                case {"type": "error", "error": error}:
                    raise refusal(error)
        raise StopIteration

    def write(self, keys: str | bytes) -> None:
        """Types keys, which wakes the sandbox. Only keys that are in flight when a connection breaks can be lost."""
        self._use(lambda socket: socket.send(keys.encode() if isinstance(keys, str) else keys))

    def resize(self, *, rows: int, cols: int) -> None:
        self._size = {"rows": rows, "cols": cols}
        self._use(lambda socket: socket.send({"type": "resize", **self._size}))

    def close(self) -> None:
        self._closed = True
        if self._socket:
            self._socket.close()

    def _connect(self, *, patient: bool) -> WebSocket:
        with self._connecting:
            if self._closed:
                raise AmberboxError(f"terminal {self.id} is closed")
            if not self._socket:
                query = {"execution_id": self.id, "offset": self.offset, **self._size}
                request = Request("GET", f"{self._sandbox_path}/terminal", query=query, patient=patient)
                self._socket = WebSocket.connect(self._http, request)
            return self._socket

    def _use(self, action: Callable[[WebSocket], Any]) -> Any:
        """Calls `action` until it meets a connection that works, or the terminal is closed."""
        while True:
            socket = self._connect(patient=True)
            try:
                result = action(socket)
            except ConnectionFailedError as error:
                if self._closed:
                    return None
                if self._socket is socket:  # A reader and a writer may both find it broken.
                    self._socket = None
                    socket.close()
                sleep(self._backoff.pause_after(error))
            else:
                self._backoff.reset()
                return result
