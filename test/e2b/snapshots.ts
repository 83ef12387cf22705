import assert from "node:assert/strict";
import { describe, it } from "node:test";
import type * as SDK from "e2b";
import { Sandbox, create, e2b, fails, has, newest, own, sh, together, v1 } from "./setup.ts";

const pids = async (box: SDK.Sandbox) => (await box.commands.list()).map((process) => process.pid);

describe("snapshots and forks", together, () => {
  it("restores files, processes and timers, but no env", async (t) => {
    const source = await create(t, { envs: { TOKEN: "hunter2" }, timeoutMs: 777_000, lifecycle: { onTimeout: "pause" } });
    await source.files.write("file", "before", { metadata: { a: "b" } });
    const { pid } = await source.commands.run("sleep 600", { background: true });
    const { snapshotId, names } = await source.createSnapshot({ name: "ready" });
    assert.deepEqual(names, ["ready"]);
    await source.files.write("file", "after");
    has(await v1("GET", `/snapshots/${snapshotId}`), { kind: "runtime", expires_at: null });

    const copy = own(t, await Sandbox.create("ready"));
    assert.deepEqual(await pids(copy), [pid]);
    assert.equal(await sh(copy, "echo $(cat file) $TOKEN"), "before");
    has(await copy.files.getInfo("file"), { metadata: { a: "b" } });
    has(await copy.getInfo(), { templateId: snapshotId });
    has(await v1("GET", `/sandboxes/sbx_${copy.sandboxId}`), { timeout_seconds: 777, on_timeout: "suspend", auto_resume: false });
    has((await Sandbox.list({ query: { template: "ready" } }).nextItems())[0], { sandboxId: copy.sandboxId });

    const second = await source.createSnapshot(newest ? { mode: "filesystem" } : {});
    has(await v1("GET", `/snapshots/${second.snapshotId}`), { kind: newest ? "filesystem" : "runtime" });
    const pages = source.listSnapshots({ limit: 1 });
    assert.deepEqual([await pages.nextItems(), await pages.nextItems(), pages.hasNext], [[second], [{ snapshotId, names }], false]);
    assert.deepEqual(await Sandbox.listSnapshots({ name: "ready" }).nextItems(), [{ snapshotId, names }]);

    assert.deepEqual([await e2b.Template.exists("ready"), await e2b.Template.exists("base")], [true, true]);
    assert.deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [true, false]);
    assert.equal(await e2b.Template.exists("ready"), false);
    assert.deepEqual(await source.listSnapshots().nextItems(), [second]);
    await fails(Sandbox.create(snapshotId), e2b.SandboxError, /404/);
    await fails(Sandbox.create("ready"), e2b.SandboxError, /404: .*expired or was deleted/);
  });

  it("forks", async (t) => {
    const source = await create(t, { envs: { KEPT: "kept" }, metadata: { a: "b" } });
    const { pid } = await source.commands.run("sleep 600", { background: true });
    const copies = (await source.fork({ count: 2, timeoutMs: 200_000 })).map((copy) => own(t, copy));
    for (const copy of copies) {
      assert.deepEqual(await pids(copy), [pid]);
      await sh(copy, "echo $KEPT $E2B_SANDBOX_ID >> file");
      assert.equal(await (await fetch(await copy.downloadUrl("file"))).text(), `kept ${copy.sandboxId}\n`);
      has(await v1("GET", `/sandboxes/sbx_${copy.sandboxId}`), { timeout_seconds: 200, metadata: { a: "b" } });
    }
    assert.deepEqual([copies.length, await source.files.exists("file")], [2, false]);
  });
});
