import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { test } from "node:test";
import { ConflictError } from "amberbox";
import { amberbox, mishap, sh } from "./setup.ts";

const paths = async (changes) => (await changes.toArray()).map(({ path }) => path).filter((path) => path.startsWith("/workspace/"));

test("a sandbox is changed, suspended, forked, and deleted with its scope", async () => {
  const ids = [];
  {
    await using box = await amberbox.sandboxes.create({ env: { A: "a", B: "b" }, timeout_seconds: 600 });
    assert.deepEqual((await box.update({ env: { B: null } })).env_keys, ["A"]);
    const before = Date.parse(box.info.expires_at);
    assert.equal(Date.parse((await box.extend({ additional_minutes: 1 })).expires_at) - before, 60_000);
    assert.equal((await box.suspend()).status, "suspended");
    assert.equal((await box.refresh()).status, "suspended");

    await mishap("lose-reply/forkSandbox");
    await using copies = await box.fork({ each: [{ env: { N: "1" } }, { env: { N: "2" } }] });
    assert.deepEqual(await Promise.all(copies.map((copy) => sh("echo $A$N", copy))), ["a1\n", "a2\n"]);
    ids.push(box.id, ...copies.map(({ id }) => id));

    assert.equal((await box.resume()).status, "running");
    assert.equal((await box.events({ type: "sandbox", page_size: 1 }).toArray()).at(-1).type, "sandbox.created");
    assert.ok((await box.metrics()).memory_bytes > 0);
    assert.notEqual((await box.suggestPolicy()).type, "allow_all");
    await copies[0].delete();
  }
  for (const id of ids) assert.match((await amberbox.sandboxes.get(id)).info.status, /^delet/);
  assert.equal((await amberbox.sandboxes.list({ status: ["running"] }).toArray()).length, 1);
});

test("snapshots are restored with their restrictions, compared, moved and rolled back to", async () => {
  // An export holds its image, so a small one is quicker.
  await amberbox.images.load("image.tar", "small");
  const restrictions = { network_policy: { type: "deny_all" }, idle_timeout_seconds: 111 };
  await using box = await amberbox.sandboxes.create({ image: "small", defaults: { user: "0" }, env: { OLD: "x" }, ...restrictions });
  await sh("busybox mkdir /workspace; cd /workspace; busybox touch a b c", box);
  const expires_at = new Date(Math.floor(Date.now() / 1000 + 3600) * 1000);
  const snapshot = await box.snapshot({ name: "set up", expires_at, idempotency_key: "first" });
  assert.deepEqual([snapshot.status, new Date(snapshot.expires_at)], ["available", expires_at]);
  assert.equal((await box.snapshot({ name: "set up", expires_at, idempotency_key: "first" })).id, snapshot.id);
  assert.equal((await amberbox.snapshots.update("set up", { expires_at: null })).expires_at, null);
  assert.deepEqual(await paths(amberbox.snapshots.diff(snapshot.id, { page_size: 2 })), ["/workspace/a", "/workspace/b", "/workspace/c"]);

  await sh("busybox rm /workspace/a", box);
  assert.deepEqual(await paths(box.diff()), ["/workspace/a"]);
  await box.rollback("set up");
  assert.equal(await sh("busybox ls /workspace", box), "a\nb\nc\n");

  await amberbox.snapshots.export(snapshot.id, "snapshot.amber");
  assert.equal(statSync("snapshot.amber").mode & 0o777, 0o600);
  const imported = await amberbox.snapshots.import("snapshot.amber", { name: "moved" });
  assert.equal((await amberbox.snapshots.get("moved")).id, imported.id);
  await using restored = await amberbox.sandboxes.restore("moved", { env: { NEW: "y" }, timeout_seconds: 222 });
  const { network_policy, idle_timeout_seconds, timeout_seconds } = restored.info;
  assert.deepEqual([network_policy.type, idle_timeout_seconds, timeout_seconds], ["deny_all", 111, 222]);
  assert.equal(await sh("echo $OLD$NEW /workspace/*", restored), "y /workspace/a /workspace/b /workspace/c\n");

  await amberbox.snapshots.delete(snapshot.id);
  assert.deepEqual((await amberbox.snapshots.list({ status: ["pending", "available"] }).toArray()).map(({ id }) => id), [imported.id]);
  await assert.rejects(amberbox.sandboxes.restore(snapshot.id), ConflictError);
});
