# Generated from _async/process.py by `make sdk-generate`. Do not edit.
"""Commands whose output is streamed."""

from base64 import b64decode, b64encode
from dataclasses import replace
from typing import Self

from .. import types
from .._json import decode
from .._output import Chunk, Reader
from .._request import Request, route
from .events import Events
from .http import Content, Http, Scoped, body_of


class Execution(Scoped):
    """What a process and a terminal have in common. Closing one stops the reading, not the command."""

    def __init__(self, http: Http, sandbox_path: str, id: str) -> None:
        self.id = id
        self.result: types.Execution | None = None
        """How the command ended, without its output, once that has been read to its end."""
        self._http = http
        self._sandbox_path = sandbox_path

    @property
    def _path(self) -> str:
        return self._sandbox_path + route("/executions/{}", self.id)

    def get(self) -> types.Execution:
        """Returns the command's state, with the output that the sandbox has kept."""
        return self._http.call(types.Execution, "GET", self._path)

    def kill(self, signal: str | int = "KILL") -> None:
        """Signals the command's process group. KILL ends all that it started."""
        self._http.send(Request("POST", f"{self._path}/signal", {"signal": str(signal)}))

    def __iter__(self) -> Self:
        return self


class Process(Execution):
    """A command whose output a loop yields. If the connection breaks, it goes on where it stopped."""

    def __init__(self, http: Http, sandbox_path: str, id: str) -> None:
        super().__init__(http, sandbox_path, id)
        self._readers = {"stdout": Reader("stdout"), "stderr": Reader("stderr")}
        self._events = Events(http, self._reattach)
        self._gap = False

    @classmethod
    def _spawn(cls, http: Http, sandbox_path: str, fields: types.Exec) -> Self:
        process = cls(http, sandbox_path, "")
        if fields.get("encoding") != "base64":
            fields = {**fields, "encoding": "base64", "stdin": b64encode(fields.get("stdin", "").encode()).decode()}
        reply = process._events.open(Request("POST", f"{sandbox_path}/exec", fields))
        process.id = reply.headers["Amberbox-Execution-Id"]
        return process

    def __next__(self) -> Chunk:
        while not self.result:
            name, data = self._events.receive()
            if name == "output":
                return self._chunk(decode(types.Output, data))
            if name == "exit":
                result = decode(types.Execution, data)
                self.result = replace(result, truncated=result.truncated or self._gap)
                self._events.finish()
        raise StopIteration

    def wait(self) -> types.Execution:
        """Waits for the command to end, and returns it with the output that the sandbox has kept."""
        for _ in self:
            pass
        if not self.result:
            raise ValueError(f"the process was closed before its end; read on with sandbox.process({self.id!r})")
        return self.result if self.result.status == "lost" else self.get()

    def write(self, content: Content, *, close: bool = False) -> None:
        """Writes to a command that was started with `open_stdin`, and then closes its stdin if `close` is set."""
        path = f"{self._path}/stdin"
        self._http.send(Request("POST", path, query={"close": close}, body=body_of(content), patient=True))

    def close_stdin(self) -> None:
        self.write(b"", close=True)

    def close(self) -> None:
        self._events.close()

    def _reattach(self) -> Request:
        offsets = {f"{stream}_offset": reader.offset for stream, reader in self._readers.items()}
        return Request("GET", self._path, query={"encoding": "base64", **offsets})

    def _chunk(self, output: types.Output) -> Chunk:
        reader = self._readers[output.stream]
        self._gap |= output.offset > reader.offset
        reader.offset = output.offset
        return reader.take(b64decode(output.data))
