# Generated from _async/sandbox.py by `make sdk-generate`. Do not edit.
"""One sandbox."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Self, Unpack

from .. import types
from .._json import decode
from .._request import Request, check_name, once, route
from ..errors import CommandError, NotFoundError
from .files import Files
from .http import Http
from .ports import Ports
from .process import Process
from .terminal import Terminal

Command = str | Sequence[str]
"""A line for `bash -c`, or the arguments of a program that runs without a shell."""


def _with_command(command: Command, fields: types.Exec) -> types.Exec:
    return {**fields, "command": command} if isinstance(command, str) else {**fields, "argv": list(command)}


class Sandbox:
    """One sandbox. A `with` block deletes it at its end."""

    def __init__(self, http: Http, info: types.Sandbox) -> None:
        self.id = info.id
        self.info = info
        """The sandbox as the last call that returned it showed it."""
        self._http = http
        self._path = route("/sandboxes/{}", info.id)
        self.files = Files(http, f"{self._path}/files")
        self.ports = Ports(http, f"{self._path}/ports")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def exec(self, command: Command, /, *, check: bool = False, **fields: Unpack[types.Exec]) -> types.Execution:
        """Runs a command to its end. An exit code other than 0 is an error only with `check`."""
        result = self._http.call(types.Execution, "POST", f"{self._path}/exec", _with_command(command, fields))
        if check and result.exit_code != 0:
            raise CommandError(result)
        return result

    def spawn(self, command: Command, /, **fields: Unpack[types.Exec]) -> Process:
        """Starts a command and streams its output. It waits for a slow reader, so none is lost."""
        return Process._spawn(self._http, self._path, _with_command(command, fields))

    def background(self, command: Command, /, **fields: Unpack[types.Exec]) -> Process:
        """Starts a command with no time limit, which neither waits for a reader nor keeps the sandbox awake."""
        fields["background"] = True
        return self.process((self.exec(command, **fields)).id)

    def process(self, id: str) -> Process:
        """Returns a command that was started earlier. Its output is read from the start."""
        return Process(self._http, self._path, id)

    def executions(self, *, page_size: int = 200) -> Iterator[types.Execution]:
        """Lists running and recent commands, without their output."""
        return self._http.list(types.Execution, f"{self._path}/executions", page_size)

    def terminal(
        self, command: Command = "", /, *, rows: int = 24, cols: int = 80, **fields: Unpack[types.Exec]
    ) -> Terminal:
        """Starts a command on a terminal: by default, the user's login shell."""
        fields["terminal"] = {"rows": rows, "cols": cols}
        return self.attach_terminal((self.background(command, **fields)).id)

    def attach_terminal(self, id: str, *, offset: int = 0) -> Terminal:
        """Returns to a terminal, and skips `offset` bytes of its output."""
        terminal = Terminal(self._http, self._path, check_name(id), offset)
        terminal._connect(patient=False)
        return terminal

    def snapshot(
        self, *, wait: bool = True, idempotency_key: str | None = None, **fields: Unpack[types.CreateSnapshot]
    ) -> types.Snapshot:
        """Captures the sandbox. Returns once the snapshot is available, or while it is pending if `wait` is false."""
        request = once(f"{self._path}/snapshots", fields, idempotency_key, wait=wait)
        return self._http.fetch(types.Snapshot, request)

    def fork(self, *, idempotency_key: str | None = None, **fields: Unpack[types.Fork]) -> "Copies":
        """Starts copies, processes included: all of them, or none."""
        reply = self._http.send(once(f"{self._path}/fork", fields, idempotency_key))
        return Copies(Sandbox(self._http, decode(types.Sandbox, copy)) for copy in reply.json()["data"])

    def rollback(
        self, snapshot: str, *, network_policy: types.NetworkPolicy | None = None, processes: bool | None = None
    ) -> types.Sandbox:
        """Returns to a snapshot's state. The id, URLs and settings stay."""
        fields = {"snapshot_id": snapshot, "network_policy": network_policy, "processes": processes}
        return self._change("POST", "/rollback", fields)

    def diff(self, *, against: str | None = None, page_size: int = 10_000) -> Iterator[types.Change]:
        """Lists the paths that differ from `against`: by default, the last snapshot."""
        return self._http.list(types.Change, f"{self._path}/diff", page_size, {"against": against})

    def refresh(self) -> types.Sandbox:
        """Updates `info`, and wakes nothing."""
        return self._change("GET", "")

    def update(self, **fields: Unpack[types.UpdateSandbox]) -> types.Sandbox:
        return self._change("PATCH", "", fields)

    def extend(self, **fields: Unpack[types.ExtendSandbox]) -> types.Sandbox:
        """Moves the runtime limit of the present run."""
        return self._change("POST", "/extend", fields)

    def suspend(self) -> types.Sandbox:
        """Writes the sandbox to disk with its processes."""
        return self._change("POST", "/suspend")

    def resume(self) -> types.Sandbox:
        return self._change("POST", "/resume")

    def delete(self) -> types.Sandbox:
        """Ends the sandbox and removes its disk. Its snapshots stay."""
        return self._change("DELETE", "")

    def events(self, *, type: str | None = None, page_size: int = 200) -> Iterator[types.Event]:
        """Lists the sandbox's log, newest first. `type` may be just its part before the dot."""
        return self._http.list(types.Event, f"{self._path}/events", page_size, {"type": type})

    def metrics(self) -> types.Metrics:
        return self._http.call(types.Metrics, "GET", f"{self._path}/metrics")

    def suggest_policy(self) -> types.NetworkPolicy:
        """Returns the allow-list that the sandbox's traffic so far would need."""
        return self._http.call(types.NetworkPolicy, "GET", f"{self._path}/policy-suggestion")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        request = Request("DELETE", self._path, repeatable=True, patient=True)
        with suppress(NotFoundError):
            self.info = self._http.fetch(types.Sandbox, request)

    def _change(self, method: str, suffix: str, fields: Mapping[str, object] | None = None) -> types.Sandbox:
        self.info = self._http.call(types.Sandbox, method, self._path + suffix, fields)
        return self.info


class Copies(list[Sandbox]):
    """The result of a fork. A `with` block deletes those that are still in the list at its end."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as stack:  # It goes on past a failure.
            for copy in self:
                stack.enter_context(copy)
