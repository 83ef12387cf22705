from datetime import UTC, datetime, timedelta

import pytest

import amberbox

from .helpers import collect, mishap, sh

pytestmark = pytest.mark.anyio


async def paths(changes):
    return [change.path async for change in changes if change.path.startswith("/workspace/")]


async def test_a_sandbox_is_changed_suspended_forked_and_deleted_with_its_block(client):
    async with await client.sandboxes.create(env={"A": "a", "B": "b"}, timeout_seconds=600) as box:
        assert (await box.update(env={"B": None})).env_keys == ["A"]
        before = box.info.expires_at
        assert (await box.extend(additional_minutes=1)).expires_at - before == timedelta(minutes=1)
        assert (await box.suspend()).status == (await box.refresh()).status == "suspended"

        mishap("lose-reply/forkSandbox")
        async with await box.fork(each=[{"env": {"N": "1"}}, {"env": {"N": "2"}}]) as copies:
            assert [await sh(copy, "echo $A$N") for copy in copies] == ["a1\n", "a2\n"]
            await copies[0].delete()

        assert (await box.resume()).status == "running"
        assert (await collect(box.events(type="sandbox", page_size=1)))[-1].type == "sandbox.created"
        assert (await box.metrics()).memory_bytes > 0
        assert (await box.suggest_policy())["type"] != "allow_all"
    for ended in [box, *copies]:
        assert (await client.sandboxes.get(ended.id)).info.status in ("deleting", "deleted")


async def test_snapshots_are_restored_with_their_restrictions_compared_moved_and_rolled_back_to(client, tmp_path):
    policy, archive = {"type": "deny_all"}, tmp_path / "snapshot.amber"
    expiry = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=1)
    await client.images.load("image.tar", "small")  # An export holds its image, so a small one is quicker.
    async with await client.sandboxes.create(
        image="small", defaults={"user": "0"}, env={"OLD": "x"}, network_policy=policy, idle_timeout_seconds=111
    ) as box:
        await sh(box, "busybox mkdir /workspace; cd /workspace; busybox touch a b")
        snapshot = await box.snapshot(name="set up", expires_at=expiry, idempotency_key=box.id)
        assert (snapshot.status, snapshot.expires_at) == ("available", expiry)
        assert (await box.snapshot(name="set up", expires_at=expiry, idempotency_key=box.id)).id == snapshot.id
        await sh(box, "busybox rm /workspace/a")
        assert await paths(box.diff()) == ["/workspace/a"]
        await box.rollback("set up")
        assert await sh(box, "busybox ls /workspace") == "a\nb\n"

    assert (await client.snapshots.update("set up", expires_at=None)).expires_at is None
    assert await paths(client.snapshots.diff(snapshot.id, page_size=1)) == ["/workspace/a", "/workspace/b"]
    await client.snapshots.export(snapshot.id, archive)
    assert archive.stat().st_mode & 0o777 == 0o600
    imported = await client.snapshots.import_(archive, name="moved")
    assert (await client.snapshots.get("moved")).id == imported.id
    async with await client.sandboxes.restore("moved", env={"NEW": "y"}, timeout_seconds=222) as restored:
        info = restored.info
        assert (info.network_policy, info.idle_timeout_seconds, info.timeout_seconds) == (policy, 111, 222)
        assert await sh(restored, "echo $OLD$NEW /workspace/*") == "y /workspace/a /workspace/b\n"

    await client.snapshots.delete(snapshot.id)
    assert [s.id async for s in client.snapshots.list(status="available")] == [imported.id]
    await client.snapshots.delete(imported.id)
    with pytest.raises(amberbox.ConflictError):
        await client.sandboxes.restore(snapshot.id)
