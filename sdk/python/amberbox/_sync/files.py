# Generated from _async/files.py by `make sdk-generate`. Do not edit.
"""A sandbox's files."""

import builtins
import os
from collections.abc import Generator
from tempfile import TemporaryFile

from .. import types
from .._local import LocalPath, pack, replacing, unpack
from .._request import RAW, TAR, Request
from .._twins import offload
from .events import Events
from .http import Content, Http, body_of
from .watch import Watch


class Files:
    """The files of one sandbox. A relative path starts at the user's home folder."""

    def __init__(self, http: Http, path: str) -> None:
        self._http = http
        self._path = path

    def write(self, path: str, content: Content, *, mode: int | None = None) -> types.File:
        """Replaces a file atomically, and makes its parents."""
        query = {"path": path, "mode": None if mode is None else f"{mode:03o}"}
        return self._http.fetch(types.File, Request("PUT", self._path, query=query, body=body_of(content)))

    def stream(self, path: str) -> Generator[bytes, None]:
        """Yields a file's content, and fails if the transfer is cut short."""
        return self._http.download(self._get(path), RAW)

    def read(self, path: str) -> bytes:
        return b"".join([chunk for chunk in self.stream(path)])

    def read_text(self, path: str, encoding: str = "utf-8") -> str:
        return (self.read(path)).decode(encoding)

    def upload(self, local_file: LocalPath, path: str) -> types.File:
        """Streams a local file in, with its permissions."""
        with open(local_file, "rb") as file:
            return self.write(path, file, mode=os.stat(local_file).st_mode & 0o777)

    def download(self, path: str, local_file: LocalPath) -> None:
        """Streams a file out. The local file is replaced only once all has come."""
        with replacing(local_file, 0o666) as file:
            self._http.save(self._get(path), RAW, file)

    def upload_folder(self, local_folder: LocalPath, path: str) -> types.File:
        """Copies a local folder's contents into a folder, which is made if need be."""
        with TemporaryFile() as archive:
            offload(pack, local_folder, archive)
            request = Request("PUT", self._path, None, {"path": path}, {"Content-Type": TAR}, body_of(archive))
            return self._http.fetch(types.File, request)

    def download_folder(self, path: str, local_folder: LocalPath) -> builtins.list[str]:
        """Copies a folder's contents out. Returns the paths left out: links that lead outside, and special files."""
        with TemporaryFile() as archive:
            self._http.save(self._get(path), TAR, archive)
            return offload(unpack, archive, local_folder)

    def stat(self, path: str) -> types.File:
        """Describes a path, and does not follow a symlink at its end."""
        return self._http.fetch(types.File, self._get(path, stat=True))

    def list(self, path: str, *, recursive: bool = False) -> builtins.list[types.Entry]:
        folder = self._http.fetch(types.File, self._get(path, list=True, recursive=recursive))
        return folder.entries or []

    def delete(self, path: str, *, recursive: bool = False) -> None:
        self._http.send(Request("DELETE", self._path, query={"path": path, "recursive": recursive}))

    def watch(self, path: str, *, recursive: bool = False) -> Watch:
        """Watches a file or a folder, and returns once its changes are being reported."""
        request = Request("GET", f"{self._path}/watch", query={"path": path, "recursive": recursive})
        events = Events(self._http, lambda: request)
        events.receive()
        return Watch(events)

    def _get(self, path: str, **query: bool) -> Request:
        return Request("GET", self._path, query={"path": path, **query})
