"""The caller's own files, on their way to and from the server."""

import os
import re
import tarfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
    files: set[str] = set()
    # Symlinks are made last, and by us, because a later one can change where an earlier one leads.
    links: dict[str, str] = {}

    def if_safe(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
        name = os.path.normpath(member.name)
        files.discard(name)
        if member.issym():
            links[member.name] = member.linkname
            return None
        # For a hard link to a symlink, tarfile would make that symlink.
        if not member.islnk() or os.path.normpath(member.linkname) in files:
            with suppress(tarfile.FilterError):
                safe = tarfile.data_filter(member, destination)
                files.add(name)
                return safe
        skipped.append(member.name)
        return None

    os.makedirs(folder, exist_ok=True)
    archive.seek(0)
    with tarfile.open(fileobj=archive, mode="r:") as tar:
        tar.extractall(folder, filter=if_safe)
    root = Path(folder).resolve()
    for name, target in links.items():
        link = Path(os.path.normpath(root / name))
        if _stays_inside(root, link, target):
            link.unlink(missing_ok=True)
            link.symlink_to(target)
        else:
            skipped.append(name)
    return skipped


def _stays_inside(root: Path, link: Path, target: str) -> bool:
    """Whether a link is in a real folder in root, and climbs only before it can have followed another link."""
    parent = link.parent
    climbs_late = ".." in re.split(r"[/\\]", re.sub(r"^(\.\.?(/|\Z))*", "", target))
    inside = parent.is_relative_to(root) and Path(os.path.normpath(parent / target)).is_relative_to(root)
    if os.path.isabs(target) or climbs_late or not inside:
        return False
    return os.path.isdir(parent) and parent == Path(os.path.realpath(parent))
