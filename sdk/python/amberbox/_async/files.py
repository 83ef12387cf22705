"""A sandbox's files."""

import builtins
import os
from collections.abc import AsyncGenerator
from tempfile import TemporaryFile

from .. import types
from .._local import LocalPath, pack, replacing, unpack
from .._request import RAW, TAR, Request
from .._twins import async_offload
from .events import AsyncEvents
from .http import AsyncContent, AsyncHttp, body_of
from .watch import AsyncWatch


class AsyncFiles:
    """The files of one sandbox. A relative path starts at the user's home folder."""

    def __init__(self, http: AsyncHttp, path: str) -> None:
        self._http = http
        self._path = path

    async def write(self, path: str, content: AsyncContent, *, mode: int | None = None) -> types.File:
        """Replaces a file atomically, and makes its parents."""
        query = {"path": path, "mode": None if mode is None else f"{mode:03o}"}
        return await self._http.fetch(types.File, Request("PUT", self._path, query=query, body=body_of(content)))

    def stream(self, path: str) -> AsyncGenerator[bytes, None]:
        """Yields a file's content, and fails if the transfer is cut short."""
        return self._http.download(self._get(path), RAW)

    async def read(self, path: str) -> bytes:
        return b"".join([chunk async for chunk in self.stream(path)])

    async def read_text(self, path: str, encoding: str = "utf-8") -> str:
        return (await self.read(path)).decode(encoding)

    async def upload(self, local_file: LocalPath, path: str) -> types.File:
        """Streams a local file in, with its permissions."""
        with open(local_file, "rb") as file:
            return await self.write(path, file, mode=os.stat(local_file).st_mode & 0o777)

    async def download(self, path: str, local_file: LocalPath) -> None:
        """Streams a file out. The local file is replaced only once all has come."""
        with replacing(local_file, 0o666) as file:
            await self._http.save(self._get(path), RAW, file)

    async def upload_folder(self, local_folder: LocalPath, path: str) -> types.File:
        """Copies a local folder's contents into a folder, which is made if need be."""
        with TemporaryFile() as archive:
            await async_offload(pack, local_folder, archive)
            request = Request("PUT", self._path, None, {"path": path}, {"Content-Type": TAR}, body_of(archive))
            return await self._http.fetch(types.File, request)

    async def download_folder(self, path: str, local_folder: LocalPath) -> builtins.list[str]:
        """Copies a folder's contents out. Returns the paths left out: links that lead outside, and special files."""
        with TemporaryFile() as archive:
            await self._http.save(self._get(path), TAR, archive)
            return await async_offload(unpack, archive, local_folder)

    async def stat(self, path: str) -> types.File:
        """Describes a path, and does not follow a symlink at its end."""
        return await self._http.fetch(types.File, self._get(path, stat=True))

    async def list(self, path: str, *, recursive: bool = False) -> builtins.list[types.Entry]:
        folder = await self._http.fetch(types.File, self._get(path, list=True, recursive=recursive))
        return folder.entries or []

    async def delete(self, path: str, *, recursive: bool = False) -> None:
        await self._http.send(Request("DELETE", self._path, query={"path": path, "recursive": recursive}))

    async def watch(self, path: str, *, recursive: bool = False) -> AsyncWatch:
        """Watches a file or a folder, and returns once its changes are being reported."""
        request = Request("GET", f"{self._path}/watch", query={"path": path, "recursive": recursive})
        events = AsyncEvents(self._http, lambda: request)
        await events.receive()
        return AsyncWatch(events)

    def _get(self, path: str, **query: bool) -> Request:
        return Request("GET", self._path, query={"path": path, **query})
