import pytest

import amberbox
from amberbox.types import FileEvent

from .helpers import collect, mishap, sh

pytestmark = pytest.mark.anyio


async def test_files_are_written_read_listed_and_deleted(box):
    files, name = box.files, "a b+&#?%é.txt"
    await files.write(f"notes/{name}", "é", mode=0o600)
    await files.write("notes/deep/bytes", b"\0\xff")
    await files.write("notes/empty", "")
    assert await files.read_text(f"notes/{name}") == "é"
    assert [await files.read("notes/deep/bytes"), await files.read("notes/empty")] == [b"\0\xff", b""]
    assert int((await files.stat(f"notes/{name}")).mode, 8) == 0o600
    assert sorted(e.name for e in await files.list("notes", recursive=True)) == [name, "deep", "deep/bytes", "empty"]
    await files.delete("notes", recursive=True)
    with pytest.raises(amberbox.NotFoundError):
        await files.read("notes/empty")


async def test_a_large_file_streams_and_a_transfer_that_is_cut_short_fails(box):
    async def blocks():
        for _ in range(32):
            yield bytes(1 << 20)

    assert (await box.files.write("large", blocks())).size_bytes == 32 << 20
    chunks = box.files.stream("large")
    await anext(chunks)
    mishap("cut")
    with pytest.raises(amberbox.ConnectionFailedError):
        await collect(chunks)
    await box.files.delete("large")


async def test_a_transfer_that_fails_leaves_the_old_file(box, tmp_path):
    async def failing():
        yield bytes(1 << 20)
        raise OSError("the source failed")

    script = tmp_path / "script"
    script.write_text("old")
    script.chmod(0o755)
    await box.files.upload(script, "script")
    with pytest.raises(OSError, match="the source failed"):
        await box.files.write("script", failing())
    with pytest.raises(amberbox.NotFoundError):
        await box.files.download("missing", script)
    assert await sh(box, "test -x script && cat script && echo new > script") == "old"
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    await box.files.download("script", script)
    assert script.read_text() == "new\n"


async def test_a_folder_goes_in_and_comes_out_without_what_is_unsafe(box, tmp_path):
    project, out = tmp_path / "project", tmp_path / "out" / "tree"
    (project / "lib" / "empty").mkdir(parents=True)
    (project / "run").write_text("echo ran")
    (project / "run").chmod(0o755)
    (project / "lib" / "link").symlink_to("../run")
    await box.files.upload_folder(project, "tree")
    assert await sh(box, "cd tree; lib/link; ln -s /etc/passwd absolute; ln -s ../.. up; chmod u+s run") == "ran\n"

    assert sorted(await box.files.download_folder("tree", out)) == ["absolute", "up"]
    assert sorted(str(path.relative_to(out)) for path in out.rglob("*")) == ["lib", "lib/empty", "lib/link", "run"]
    assert (out / "run").stat().st_mode & 0o7700 == 0o700


async def test_a_folder_comes_out_without_links_that_leave_through_another(box, tmp_path):
    await sh(
        box, "mkdir maze; cd maze; ln -s b/b/b/../../../x a; ln -s . b; ln -s b/file c; echo x >file; ln file twin"
    )
    assert await box.files.download_folder("maze", tmp_path) == ["a"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b", "c", "file", "twin"]
    assert (tmp_path / "c").read_text() == (tmp_path / "twin").read_text() == "x\n"


async def test_a_watch_reports_changes_and_where_it_may_have_missed_some(box):
    await sh(box, "mkdir watched")
    async with await box.files.watch("watched", recursive=True) as changes:
        await sh(box, "mkdir watched/a\u2028b")
        assert await anext(changes) == FileEvent(type="create", path="/home/user/watched/a\u2028b", directory=True)
        mishap("cut")
        assert (await anext(changes)).type == "overflow"
    assert await collect(changes) == []
    with pytest.raises(amberbox.NotFoundError):
        await box.files.watch("missing")
