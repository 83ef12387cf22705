"""What an account holds."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Unpack

from .. import types
from .._json import decode
from .._local import LocalPath, replacing
from .._request import RAW, TAR, Request, check_name, once, route
from .events import AsyncEvents
from .http import AsyncHttp, body_of
from .sandbox import AsyncSandbox


def _joined(status: str | Sequence[str]) -> str | None:
    return (status if isinstance(status, str) else ",".join(status)) or None


class AsyncResource:
    def __init__(self, http: AsyncHttp) -> None:
        self._http = http


class AsyncSandboxes(AsyncResource):
    async def create(
        self, *, idempotency_key: str | None = None, **fields: Unpack[types.CreateSandbox]
    ) -> AsyncSandbox:
        """Returns once the sandbox takes commands."""
        info = await self._http.fetch(types.Sandbox, once("/sandboxes", fields, idempotency_key))
        return AsyncSandbox(self._http, info)

    async def restore(
        self, snapshot: str, *, idempotency_key: str | None = None, **fields: Unpack[types.CreateSandbox]
    ) -> AsyncSandbox:
        """Starts a sandbox from a snapshot. It inherits each restriction that is left out, and no credential."""
        fields["snapshot_id"] = check_name(snapshot)
        return await self.create(idempotency_key=idempotency_key, **fields)

    async def get(self, id: str) -> AsyncSandbox:
        """Returns a sandbox without waking it."""
        return AsyncSandbox(self._http, await self._http.call(types.Sandbox, "GET", route("/sandboxes/{}", id)))

    async def list(
        self,
        *,
        status: str | Sequence[str] = (),
        group_id: str | None = None,
        name: str | None = None,
        metadata: Mapping[str, str] = {},
        page_size: int = 200,
    ) -> AsyncIterator[AsyncSandbox]:
        """Lists sandboxes, newest first."""
        pairs = [f"{key}={value}" for key, value in metadata.items()]
        query = {"status": _joined(status), "group_id": group_id, "name": name, "metadata": pairs}
        async for info in self._http.list(types.Sandbox, "/sandboxes", page_size, query):
            yield AsyncSandbox(self._http, info)


class AsyncSnapshots(AsyncResource):
    """Snapshots, each given by its id or by a name, which means the newest of that name."""

    async def get(self, snapshot: str) -> types.Snapshot:
        return await self._http.call(types.Snapshot, "GET", route("/snapshots/{}", snapshot))

    def list(
        self,
        *,
        status: str | Sequence[str] = (),
        sandbox_id: str | None = None,
        group_id: str | None = None,
        name: str | None = None,
        page_size: int = 200,
    ) -> AsyncIterator[types.Snapshot]:
        query = {"status": _joined(status), "sandbox_id": sandbox_id, "group_id": group_id, "name": name}
        return self._http.list(types.Snapshot, "/snapshots", page_size, query)

    async def update(self, snapshot: str, **fields: Unpack[types.UpdateSnapshot]) -> types.Snapshot:
        """Renames a snapshot or moves its expiry."""
        return await self._http.call(types.Snapshot, "PATCH", route("/snapshots/{}", snapshot), fields)

    async def delete(self, snapshot: str) -> types.Snapshot:
        """Sandboxes that were made from it are untouched."""
        return await self._http.call(types.Snapshot, "DELETE", route("/snapshots/{}", snapshot))

    def diff(
        self, snapshot: str, *, against: str | None = None, page_size: int = 10_000
    ) -> AsyncIterator[types.Change]:
        """Lists the paths that differ from `against`: by default, the snapshot's parent."""
        return self._http.list(types.Change, route("/snapshots/{}/diff", snapshot), page_size, {"against": against})

    async def export(self, snapshot: str, local_file: LocalPath) -> None:
        """Streams a snapshot to an archive that only the user can read."""
        with replacing(local_file, 0o600) as file:
            await self._http.save(Request("GET", route("/snapshots/{}/export", snapshot)), RAW, file)

    async def import_(
        self,
        local_file: LocalPath,
        *,
        name: str | None = None,
        group_id: str | None = None,
        size: str | None = None,
        processes: bool | None = None,
    ) -> types.Snapshot:
        """Makes a snapshot of an exported archive."""
        query = {"name": name, "group_id": group_id, "size": size, "processes": processes}
        with open(local_file, "rb") as file:
            request = Request("POST", "/snapshots/import", query=query, body=body_of(file))
            return await self._http.fetch(types.Snapshot, request)


class AsyncImages(AsyncResource):
    """Images, each given by its id or name."""

    async def pull(
        self,
        reference: str,
        *,
        name: str | None = None,
        username: str | None = None,
        password: str | None = None,
        on_progress: Callable[[types.Progress], object] | None = None,
    ) -> types.Image:
        """Has the server fetch an image from a registry."""
        fields = {"reference": reference, "name": name, "username": username, "password": password}
        async with AsyncEvents(self._http) as events:
            await events.open(Request("POST", "/images", fields))
            while True:
                event, data = await events.receive()
                if event == "progress" and on_progress:
                    on_progress(decode(types.Progress, data))
                if event == "image":
                    await events.finish()
                    return decode(types.Image, data)

    async def load(self, local_file: LocalPath, name: str) -> types.Image:
        """Stores the image in a docker or OCI archive."""
        with open(local_file, "rb") as file:
            request = Request("PUT", "/images", None, {"name": name}, {"Content-Type": TAR}, body_of(file))
            return await self._http.fetch(types.Image, request)

    async def get(self, image: str) -> types.Image:
        return await self._http.call(types.Image, "GET", route("/images/{}", image))

    def list(self, *, page_size: int = 200) -> AsyncIterator[types.Image]:
        return self._http.list(types.Image, "/images", page_size)

    async def delete(self, image: str) -> None:
        await self._http.delete(route("/images/{}", image))


class AsyncGroups(AsyncResource):
    """Groups, each given by its id or name."""

    async def create(self, **fields: Unpack[types.GroupFields]) -> types.Group:
        return await self._http.call(types.Group, "POST", "/groups", fields)

    async def get(self, group: str) -> types.Group:
        return await self._http.call(types.Group, "GET", route("/groups/{}", group))

    def list(self, *, page_size: int = 200) -> AsyncIterator[types.Group]:
        return self._http.list(types.Group, "/groups", page_size)

    async def update(self, group: str, **fields: Unpack[types.GroupFields]) -> types.Group:
        return await self._http.call(types.Group, "PATCH", route("/groups/{}", group), fields)

    async def delete(self, group: str) -> None:
        await self._http.delete(route("/groups/{}", group))


class AsyncSecrets(AsyncResource):
    """The credentials of a group, which the gateway adds to requests and no sandbox holds."""

    async def put(self, group: str, **fields: Unpack[types.PutSecret]) -> types.Secret:
        """Creates a secret, or replaces the one of that name."""
        return await self._http.call(types.Secret, "POST", route("/groups/{}/secrets", group), fields)

    def list(self, group: str, *, page_size: int = 200) -> AsyncIterator[types.Secret]:
        return self._http.list(types.Secret, route("/groups/{}/secrets", group), page_size)

    async def delete(self, group: str, name: str) -> None:
        await self._http.delete(route("/groups/{}/secrets/{}", group, name))


class AsyncKeys(AsyncResource):
    """The account's API keys."""

    async def create(self, **fields: Unpack[types.CreateKey]) -> types.Key:
        """Only this reply holds the key itself."""
        return await self._http.call(types.Key, "POST", "/keys", fields)

    def list(self, *, page_size: int = 200) -> AsyncIterator[types.Key]:
        return self._http.list(types.Key, "/keys", page_size)

    async def delete(self, id: str) -> None:
        await self._http.delete(route("/keys/{}", id))
