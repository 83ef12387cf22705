"""The caller's own files, on their way to and from the server."""

import os
import tarfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

LocalPath = str | os.PathLike[str]


@contextmanager
def replacing(file: LocalPath, mode: int) -> Iterator[IO[bytes]]:
    """Replaces a file with what was written, unless the block fails."""
    partial = Path(file).with_name(f".amberbox-{uuid.uuid4()}")
    try:
        with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as target:
            yield target
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def pack(folder: LocalPath, archive: IO[bytes]) -> None:
    """Writes a tar of a folder's contents, and rewinds it."""
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for child in sorted(Path(folder).iterdir()):
            tar.add(child, child.name)
    archive.seek(0)


def unpack(archive: IO[bytes], folder: LocalPath) -> list[str]:
    """Unpacks a tar that a sandbox wrote, and returns the paths that were left out as unsafe."""
    skipped = []

    def if_safe(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
        try:
            return tarfile.data_filter(member, destination)
        except tarfile.FilterError:
            skipped.append(member.name)
            return None

    os.makedirs(folder, exist_ok=True)
    archive.seek(0)
    with tarfile.open(fileobj=archive, mode="r:") as tar:
        tar.extractall(folder, filter=if_safe)
    return skipped
