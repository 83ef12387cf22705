import assert from "node:assert/strict";
import { describe, it } from "node:test";
import type * as SDK from "e2b";
import { Sandbox, create, e2b, fails, has, own, sh, together, url, v1, visit, world } from "./setup.ts";

/** Returns a handle of a sandbox with any token, and no call to the control plane. */
const withToken = (sandboxId: string, envdAccessToken?: string): SDK.Sandbox =>
  Reflect.construct(Sandbox, [{ sandboxId, envdAccessToken, envdVersion: "0.6.4" }]);

describe("accounts and keys", together, () => {
  it("keeps an account from another's sandbox", async (t) => {
    const box = await create(t);
    const id = box.sandboxId;
    const { id: snapshotId } = await v1("POST", `/sandboxes/sbx_${id}/snapshots?wait=true`, { name: "private" });
    const stranger = { apiKey: world.strangerKey };
    for (const call of [Sandbox.connect, Sandbox.getInfo, Sandbox.getMetrics, Sandbox.pause, Sandbox.createSnapshot, Sandbox.fork]) {
      await fails(Reflect.apply(call, Sandbox, [id, stranger]), e2b.NotFoundError);
    }
    await fails(Sandbox.setTimeout(id, 1000, stranger), e2b.SandboxNotFoundError);
    await fails(Sandbox.updateNetwork(id, {}, stranger), e2b.SandboxNotFoundError);
    assert.deepEqual([await Sandbox.kill(id, stranger), await Sandbox.deleteSnapshot(snapshotId, stranger)], [false, false]);
    assert.deepEqual([await Sandbox.list(stranger).nextItems(), await Sandbox.listSnapshots({ ...stranger, sandboxId: id }).nextItems()], [[], []]);
    for (const template of [snapshotId, "private"]) await fails(Sandbox.create(template, stranger), e2b.SandboxError, /404/);

    const theirs = own(t, await Sandbox.create(stranger));
    for (const token of [Reflect.get(theirs, "envdAccessToken"), world.strangerKey, undefined]) {
      const handle = withToken(id, token);
      for (const call of [() => sh(handle, "true"), () => handle.files.read(".profile"), () => handle.files.list("/"), () => handle.isRunning()]) {
        await fails(call(), e2b.AuthenticationError);
      }
    }
    await box.files.write("only-mine", "x");
    assert.equal((await fetch(await theirs.downloadUrl("only-mine"))).status, 404);
    await fails(Sandbox.create({ apiKey: "abx_unknown" }), e2b.AuthenticationError, /amberbox env --e2b/);
  });

  it("gives a token no more than its key has, and no longer", async (t) => {
    const key = await v1("POST", "/keys", {});
    const box = await Sandbox.create({ apiKey: key.key });
    t.after(() => Sandbox.kill(box.sandboxId));
    const link = await box.downloadUrl("/etc/passwd");

    await fails(Sandbox.create({ apiKey: world.readOnlyKey }), e2b.SandboxError, /403/);
    const seen = await (await fetch(`${url}/sandboxes/${box.sandboxId}`, { headers: { "X-API-Key": world.readOnlyKey } })).json();
    const reader = withToken(box.sandboxId, seen.envdAccessToken);
    assert.match(await reader.files.read("/etc/passwd"), /root/);
    await fails(sh(reader, "true"), e2b.SandboxError, /read-only/);
    await fails(reader.files.write("x", "x"), e2b.SandboxError, /read-only/);
    has(await visit(`8000-${box.sandboxId}.${seen.domain}`), { status: 403 });

    assert.equal((await fetch(link)).status, 200);
    await v1("DELETE", `/keys/${key.id}`);
    await fails(sh(box, "true"), e2b.AuthenticationError);
    assert.equal((await fetch(link)).status, 401);
    has(await visit(box.getHost(8000)), { status: 404 });
  });

  it("keeps to a group's limit", async (t) => {
    const group = await v1("POST", "/groups", { name: "single", concurrency_limit: 1 });
    const { key: apiKey } = await v1("POST", "/keys", { group_id: group.id });
    await create(t, { apiKey });
    await fails(Sandbox.create({ apiKey }), e2b.RateLimitError);
  });
});
