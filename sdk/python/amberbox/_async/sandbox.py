"""One sandbox."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Self, Unpack

from .. import types
from .._json import decode
from .._request import Request, check_name, once, route
from ..errors import CommandError, NotFoundError
from .files import AsyncFiles
from .http import AsyncHttp
from .ports import AsyncPorts
from .process import AsyncProcess
from .terminal import AsyncTerminal

Command = str | Sequence[str]
"""A line for `bash -c`, or the arguments of a program that runs without a shell."""


def _with_command(command: Command, fields: types.Exec) -> types.Exec:
    return {**fields, "command": command} if isinstance(command, str) else {**fields, "argv": list(command)}


class AsyncSandbox:
    """One sandbox. A `with` block deletes it at its end."""

    def __init__(self, http: AsyncHttp, info: types.Sandbox) -> None:
        self.id = info.id
        self.info = info
        """The sandbox as the last call that returned it showed it."""
        self._http = http
        self._path = route("/sandboxes/{}", info.id)
        self.files = AsyncFiles(http, f"{self._path}/files")
        self.ports = AsyncPorts(http, f"{self._path}/ports")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    async def exec(self, command: Command, /, *, check: bool = False, **fields: Unpack[types.Exec]) -> types.Execution:
        """Runs a command to its end. An exit code other than 0 is an error only with `check`."""
        result = await self._http.call(types.Execution, "POST", f"{self._path}/exec", _with_command(command, fields))
        if check and result.exit_code != 0:
            raise CommandError(result)
        return result

    async def spawn(self, command: Command, /, **fields: Unpack[types.Exec]) -> AsyncProcess:
        """Starts a command and streams its output. It waits for a slow reader, so none is lost."""
        return await AsyncProcess._spawn(self._http, self._path, _with_command(command, fields))

    async def background(self, command: Command, /, **fields: Unpack[types.Exec]) -> AsyncProcess:
        """Starts a command with no time limit, which neither waits for a reader nor keeps the sandbox awake."""
        fields["background"] = True
        return self.process((await self.exec(command, **fields)).id)

    def process(self, id: str) -> AsyncProcess:
        """Returns a command that was started earlier. Its output is read from the start."""
        return AsyncProcess(self._http, self._path, id)

    def executions(self, *, page_size: int = 200) -> AsyncIterator[types.Execution]:
        """Lists running and recent commands, without their output."""
        return self._http.list(types.Execution, f"{self._path}/executions", page_size)

    async def terminal(
        self, command: Command = "", /, *, rows: int = 24, cols: int = 80, **fields: Unpack[types.Exec]
    ) -> AsyncTerminal:
        """Starts a command on a terminal: by default, the user's login shell."""
        fields["terminal"] = {"rows": rows, "cols": cols}
        return await self.attach_terminal((await self.background(command, **fields)).id)

    async def attach_terminal(self, id: str, *, offset: int = 0) -> AsyncTerminal:
        """Returns to a terminal, and skips `offset` bytes of its output."""
        terminal = AsyncTerminal(self._http, self._path, check_name(id), offset)
        await terminal._connect(patient=False)
        return terminal

    async def snapshot(
        self, *, wait: bool = True, idempotency_key: str | None = None, **fields: Unpack[types.CreateSnapshot]
    ) -> types.Snapshot:
        """Captures the sandbox. Returns once the snapshot is available, or while it is pending if `wait` is false."""
        request = once(f"{self._path}/snapshots", fields, idempotency_key, wait=wait)
        return await self._http.fetch(types.Snapshot, request)

    async def fork(self, *, idempotency_key: str | None = None, **fields: Unpack[types.Fork]) -> "AsyncCopies":
        """Starts copies, processes included: all of them, or none."""
        reply = await self._http.send(once(f"{self._path}/fork", fields, idempotency_key))
        return AsyncCopies(AsyncSandbox(self._http, decode(types.Sandbox, copy)) for copy in reply.json()["data"])

    async def rollback(
        self, snapshot: str, *, network_policy: types.NetworkPolicy | None = None, processes: bool | None = None
    ) -> types.Sandbox:
        """Returns to a snapshot's state. The id, URLs and settings stay."""
        fields = {"snapshot_id": snapshot, "network_policy": network_policy, "processes": processes}
        return await self._change("POST", "/rollback", fields)

    def diff(self, *, against: str | None = None, page_size: int = 10_000) -> AsyncIterator[types.Change]:
        """Lists the paths that differ from `against`: by default, the last snapshot."""
        return self._http.list(types.Change, f"{self._path}/diff", page_size, {"against": against})

    async def refresh(self) -> types.Sandbox:
        """Updates `info`, and wakes nothing."""
        return await self._change("GET", "")

    async def update(self, **fields: Unpack[types.UpdateSandbox]) -> types.Sandbox:
        return await self._change("PATCH", "", fields)

    async def extend(self, **fields: Unpack[types.ExtendSandbox]) -> types.Sandbox:
        """Moves the runtime limit of the present run."""
        return await self._change("POST", "/extend", fields)

    async def suspend(self) -> types.Sandbox:
        """Writes the sandbox to disk with its processes."""
        return await self._change("POST", "/suspend")

    async def resume(self) -> types.Sandbox:
        return await self._change("POST", "/resume")

    async def delete(self) -> types.Sandbox:
        """Ends the sandbox and removes its disk. Its snapshots stay."""
        return await self._change("DELETE", "")

    def events(self, *, type: str | None = None, page_size: int = 200) -> AsyncIterator[types.Event]:
        """Lists the sandbox's log, newest first. `type` may be just its part before the dot."""
        return self._http.list(types.Event, f"{self._path}/events", page_size, {"type": type})

    async def metrics(self) -> types.Metrics:
        return await self._http.call(types.Metrics, "GET", f"{self._path}/metrics")

    async def suggest_policy(self) -> types.NetworkPolicy:
        """Returns the allow-list that the sandbox's traffic so far would need."""
        return await self._http.call(types.NetworkPolicy, "GET", f"{self._path}/policy-suggestion")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        request = Request("DELETE", self._path, repeatable=True, patient=True)
        with suppress(NotFoundError):
            self.info = await self._http.fetch(types.Sandbox, request)

    async def _change(self, method: str, suffix: str, fields: Mapping[str, object] | None = None) -> types.Sandbox:
        self.info = await self._http.call(types.Sandbox, method, self._path + suffix, fields)
        return self.info


class AsyncCopies(list[AsyncSandbox]):
    """The result of a fork. A `with` block deletes those that are still in the list at its end."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        async with AsyncExitStack() as stack:  # It goes on past a failure.
            for copy in self:
                await stack.enter_async_context(copy)
