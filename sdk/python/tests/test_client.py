import json
import os
from datetime import date, datetime

import pytest

import amberbox
from amberbox import AsyncAmberbox

from .helpers import collect, mishap, sh

pytestmark = pytest.mark.anyio


async def account_with(**options):
    async with AsyncAmberbox(**options) as client:
        return await client.account()


async def test_refusals_have_a_class_a_type_and_a_status(client):
    with pytest.raises(amberbox.NotFoundError) as refusal:
        await client.sandboxes.get("sbx_none")
    assert (refusal.value.type, refusal.value.status) == ("not_found", 404)
    with pytest.raises(amberbox.InvalidRequestError, match="networkpolicy"):
        await client.sandboxes.create(networkpolicy={})
    with pytest.raises(amberbox.ApiError, match="404, and not as an Amberbox server"):
        await account_with(url=f"{client.url}/elsewhere")
    with pytest.raises(amberbox.ConnectionFailedError, match="cannot reach"):
        await account_with(url="http://127.0.0.1:1")


async def test_values_that_would_change_their_meaning_are_refused(client, box):
    with pytest.raises(ValueError, match="not an id"):
        await client.secrets.delete("default", "..")
    with pytest.raises(ValueError, match="not an id"):
        await client.sandboxes.restore(None)
    with pytest.raises(ValueError, match="needs a zone"):
        await box.snapshot(expires_at=datetime(2100, 1, 1))


async def test_the_saved_key_goes_only_to_its_own_server(client, monkeypatch, tmp_path):
    config = tmp_path / "amberbox" / "config.json"
    config.parent.mkdir()
    config.write_text(json.dumps({"url": f"{client.url}/v1/", "api_key": os.environ["AMBERBOX_API_KEY"]}))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("AMBERBOX_URL")
    monkeypatch.delenv("AMBERBOX_API_KEY")
    assert (await account_with()).plan == "standard"
    with pytest.raises(amberbox.UnauthorizedError):
        await account_with(url=client.url.replace("127.0.0.1", "localhost"))
    config.write_text('{"api_key": abx_canary}')
    with pytest.raises(amberbox.AmberboxError, match="must be a JSON object"):
        await account_with()


async def test_a_create_whose_reply_is_lost_makes_one_sandbox(client):
    mishap("lose-reply/createSandbox")
    async with await client.sandboxes.create(metadata={"made": "once"}) as created:
        mishap("lose-reply/listSandboxes")
        listed = client.sandboxes.list(metadata={"made": "once"}, status=["running", "provisioning"])
        assert [box.id async for box in listed] == [created.id]
        mishap("lose-reply/deleteSandbox")


async def test_a_command_is_never_started_twice(box):
    mishap("lose-reply/exec")
    with pytest.raises(amberbox.ConnectionFailedError, match="broke"):
        await box.exec("echo lost >> starts")
    mishap("rate-limit/exec")
    async with AsyncAmberbox(retry_for=0) as hasty:
        with pytest.raises(amberbox.LimitError):
            await (await hasty.sandboxes.get(box.id)).exec("echo refused >> starts")
    mishap("rate-limit/exec")
    assert await sh(box, "echo waited >> starts; cat starts") == "lost\nwaited\n"


async def test_groups_secrets_and_keys(client):
    group = await client.groups.create(name="a team/é", network_ceiling={"type": "deny_all"})
    assert (await client.groups.get("a team/é")).network_ceiling == {"type": "deny_all"}
    assert (await client.groups.update(group.id, network_ceiling=None)).network_ceiling is None
    assert [g.default async for g in client.groups.list(page_size=1)] == [False, True]

    await client.secrets.put(group.id, name="token", host="api.example.com", value="hidden")
    assert [s.name async for s in client.secrets.list(group.id)] == ["token"]
    await client.secrets.delete(group.id, "token")

    key = await client.keys.create(read_only=True)
    assert key.key not in repr(key)
    async with AsyncAmberbox(api_key=key.key) as reader:
        with pytest.raises(amberbox.ForbiddenError):
            await reader.groups.delete(group.id)
    assert (await collect(client.keys.list()))[0].id == key.id
    await client.keys.delete(key.id)
    with pytest.raises(amberbox.UnauthorizedError):
        await account_with(api_key=key.key)

    await client.groups.delete(group.id)
    assert await collect(client.usage(from_=date(2001, 1, 1), to=date(2001, 1, 2))) == []


async def test_images(client):
    loaded = await client.images.load("image.tar", "team/loaded:1")
    assert (await client.images.get("team/loaded:1")).id == loaded.id
    assert loaded.id in [image.id async for image in client.images.list()]
    await client.images.delete(loaded.name)

    reference, progress = os.environ["TEST_IMAGE"], []
    login = {"username": os.environ["TEST_IMAGE_USERNAME"], "password": os.environ["TEST_IMAGE_PASSWORD"]}
    # Only the operator may pull from loopback.
    async with AsyncAmberbox(api_key=os.environ["TEST_ADMIN_KEY"]) as admin:
        pulled = await admin.images.pull(reference, **login, on_progress=progress.append)
        await admin.images.delete(pulled.id)
    assert pulled.digest == loaded.digest
    assert progress[-1].done_bytes > 0
