import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { describe, it } from "node:test";
import { promisify } from "node:util";
import type * as SDK from "e2b";
import { Sandbox, create, e2b, fails, has, newest, own, sh, together, until, url, v1, world } from "./setup.ts";

async function assertLeft(box: SDK.Sandbox, seconds: number) {
  const left = ((await box.getInfo()).endAt.getTime() - Date.now()) / 1000;
  assert.ok(left <= seconds && left > seconds - 45, `${left} s are left, not ${seconds}`);
}

const cannotStart = newest ? e2b.SandboxNotRunningError : e2b.SandboxNotFoundError;
const isPaused = async (box: SDK.Sandbox) => (await v1("GET", `/sandboxes/sbx_${box.sandboxId}`)).status === "suspended";

describe("lifecycle", together, () => {
  it("creates, describes and kills", async (t) => {
    const box = await create(t, { metadata: { a: "b" } });
    const id = box.sandboxId;
    assert.match(id, /^[a-z0-9]+$/);
    has(await box.getInfo(), {
      sandboxId: id, templateId: "base", name: "base", state: "running", metadata: { a: "b" }, cpuCount: 2, memoryMB: 4096,
      lifecycle: { onTimeout: "kill", autoResume: false }, volumeMounts: [],
    });
    const env = { AMBERBOX_URL: url, AMBERBOX_API_KEY: process.env.E2B_API_KEY };
    const { stdout } = await promisify(execFile)(world.cli, ["inspect", id, "--json"], { env });
    has(JSON.parse(stdout), { id: `sbx_${id}`, timeout_seconds: 300, idle_timeout_seconds: 0 });

    const [sample] = await box.getMetrics({ start: new Date(0) });
    has(sample, { cpuCount: 2, memTotal: 4 * 2 ** 30 });
    assert.ok(sample.memUsed > 0 && sample.cpuUsedPct >= 0 && sample.diskUsed < sample.diskTotal);
    assert.deepEqual(await box.getMetrics({ end: new Date(Date.now() - 3600_000) }), []);

    const command = await box.commands.run("sleep 600", { background: true });
    assert.deepEqual([await box.isRunning(), await box.kill(), await box.isRunning(), await box.kill()], [true, true, false, false]);
    await fails(command.wait(), e2b.TimeoutError, /killed or reached its end of life/);
    await fails(sh(box, "true"), cannotStart);
    for (const call of ["read", "exists"] as const) await fails(box.files[call]("x"), e2b.TimeoutError, /was not found/);
    for (const call of ["getInfo", "connect", "pause", "getMetrics", "createSnapshot", "fork"] as const) {
      await fails(box[call](), e2b.SandboxNotFoundError);
    }
    await fails(box.setTimeout(1000), e2b.SandboxNotFoundError);
    await fails(box.updateNetwork({}), e2b.SandboxNotFoundError);
  });

  it("moves the timeout, which a connect only extends", async (t) => {
    const box = await create(t, { timeoutMs: 600_000 });
    await assertLeft(box, 600);
    await Sandbox.connect(box.sandboxId, { timeoutMs: 60_000 });
    await assertLeft(box, 600);
    await box.connect({ timeoutMs: 900_000 });
    await assertLeft(box, 900);
    await box.setTimeout(120_000);
    await assertLeft(box, 120);
    has(await v1("GET", `/sandboxes/sbx_${box.sandboxId}`), { timeout_seconds: 600 });
    await box.setTimeout(0);
    await until(async () => !(await box.isRunning()));
    await fails(box.getInfo(), e2b.SandboxNotFoundError);
  });

  it("pauses with and without memory", async (t) => {
    const box = await create(t, { envs: { KEPT: "kept" } });
    const { pid } = await box.commands.run("cat", { background: true, stdin: true, timeoutMs: 0 });
    await box.files.write("file", "file");
    assert.deepEqual([await box.pause(), await box.betaPause(), await box.isRunning()], [true, false, false]);
    has(await box.getInfo(), { state: "paused" });
    await fails(sh(box, "true"), cannotStart);

    const resumed = await Sandbox.connect(box.sandboxId, { timeoutMs: 100_000 });
    await assertLeft(box, 300);
    const cat = await resumed.commands.connect(pid);
    await cat.sendStdin("alive");
    await until(() => cat.stdout === "alive");

    for (const [pause, resume] of [[{ keepMemory: false }, {}], [{}, { onResume: "reboot" }]] as const) {
      await box.commands.run("sleep 600", { background: true });
      await box.pause(pause);
      await box.connect(resume);
      assert.deepEqual(await box.commands.list(), []);
      assert.equal(await sh(box, "echo $KEPT $(cat file)"), "kept file");
    }
  });

  it("pauses at the timeout, and resumes by itself", async (t) => {
    const box = await create(t, { lifecycle: { onTimeout: "pause", autoResume: true } });
    has(await box.getInfo(), { lifecycle: { onTimeout: "pause", autoResume: true } });
    const { pid } = await box.commands.run("sleep 600", { background: true });
    await box.setTimeout(1000);
    await until(() => isPaused(box));
    await fails(box.setTimeout(60_000), e2b.SandboxError, /409/);
    has((await box.commands.list())[0], { pid });
    has(await box.getInfo(), { state: "running" });
    await assertLeft(box, 300);
  });

  it("keeps only the disk at the timeout", async (t) => {
    const box = await create(t, { lifecycle: { onTimeout: { action: "pause", keepMemory: false } } });
    await box.commands.run("sleep 600", { background: true });
    await box.files.write("file", "file");
    await box.setTimeout(0);
    await until(() => isPaused(box));
    await box.connect({ timeoutMs: 60_000 });
    assert.deepEqual([await box.commands.list(), await box.files.read("file")], [[], "file"]);
  });

  it("lists with filters and pages", async (t) => {
    const metadata = { "a b/%41": "100% é+&=", test: "list" };
    const first = await create(t, { metadata });
    const second = await create(t, { metadata: { ...metadata, only: "second" } });
    await first.pause({ keepMemory: false });
    const [a, b] = [first.sandboxId, second.sandboxId];
    const ids = async (query: object, opts: SDK.SandboxListOpts = {}) =>
      (await Sandbox.list({ query: { metadata, ...query }, ...opts }).nextItems()).map((info) => info.sandboxId);
    assert.deepEqual(await ids({}), [b, a]);
    assert.deepEqual(await ids({}, { order: "asc" }), [a, b]);
    assert.deepEqual(await ids({ state: ["paused"] }), [a]);
    assert.deepEqual(await ids({ state: ["running"] }), [b]);
    assert.deepEqual(await ids({ metadata: { test: "list", only: "second" } }), [b]);
    assert.deepEqual(await ids({ startedAfter: (await second.getInfo()).startedAt }), [b]);
    assert.deepEqual(await ids({ template: "base" }), [b, a]);
    assert.deepEqual(await ids({ template: "missing" }), []);

    const pages = Sandbox.list({ query: { metadata }, limit: 1 });
    has((await pages.nextItems())[0], { sandboxId: b, state: "running" });
    assert.deepEqual(await ids({}, { nextToken: pages.nextToken }), [a]);
    has((await pages.nextItems())[0], { sandboxId: a, metadata });
    assert.equal(pages.hasNext, false);
    await second.kill();
    assert.deepEqual(await ids({}), [a]);
  });

  if (newest) {
    it("creates once for an idempotency key", async (t) => {
      const box = await create(t, { idempotencyKey: "once" });
      assert.equal(own(t, await Sandbox.create({ idempotencyKey: "once" })).sandboxId, box.sandboxId);
      await fails(Sandbox.create({ idempotencyKey: "once", timeoutMs: 1000 }), e2b.SandboxError, /409/);
    });
  }

  it("says what it does not support", async () => {
    await fails(Sandbox.create("missing"), e2b.SandboxError, /404: template "missing" not found/);
    await fails(Sandbox.create({ timeoutMs: -5000 }), e2b.SandboxError, /400: timeout/);
    await fails(Sandbox.create({ volumeMounts: { "/data": "data" } }), e2b.SandboxError, /not support volumes/);
    await fails(Sandbox.create({ mcp: {} }), e2b.SandboxError, /not support E2B's MCP gateway/);
    await fails(e2b.Volume.create("data"), e2b.VolumeError, /not support volumes/);
    await fails(e2b.Secret.list().nextItems(), e2b.SecretError, /not support E2B's secrets/);
    await fails(e2b.Template.build(e2b.Template().fromBaseImage(), "mine"), e2b.BuildError, /amberbox build/);
    await fails(e2b.Template.removeTags("mine", "old"), Error, /amberbox build/);
  });
});
