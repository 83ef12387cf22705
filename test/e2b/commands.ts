import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";
import type * as SDK from "e2b";
import { Sandbox, e2b, fails, has, newest, sh, together, until } from "./setup.ts";

describe("commands and terminals", together, () => {
  let box: SDK.Sandbox;
  before(async () => void (box = await Sandbox.create({ envs: { SHARED: "sandbox", KEPT: "kept" } })));
  after(() => box.kill());
  const listed = async (pid: number) => (await box.commands.list()).find((p) => p.pid === pid);

  it("returns and streams output", async () => {
    let stdout = "";
    let stderr = "";
    const result = await box.commands.run("echo 'é 🐝'; echo oops >&2", {
      onStdout: (text) => void (stdout += text),
      onStderr: (text) => void (stderr += text),
    });
    has(result, { exitCode: 0, stdout: "é 🐝\n", stderr: "oops\n", error: undefined });
    assert.deepEqual([stdout, stderr], [result.stdout, result.stderr]);
    assert.equal((await box.commands.run("head -c 5000000 /dev/zero")).stdout.length, 5_000_000);
  });

  it("takes a user, a folder and variables", async () => {
    const show = "echo $(whoami) $PWD $SHARED $KEPT $E2B_SANDBOX_ID";
    assert.equal(await sh(box, show), `user /home/user sandbox kept ${box.sandboxId}`);
    assert.equal(await sh(box, show, { user: "root", cwd: "/tmp", envs: { SHARED: "own" } }), `root /tmp own kept ${box.sandboxId}`);
    await fails(sh(box, "true", { cwd: "/missing" }), e2b.InvalidArgumentError, /does not exist/);
    await fails(sh(box, "true", { user: "nobody-here" }), e2b.AuthenticationError, /no user/);
  });

  it("fails with the exit code", async () => {
    const error = await box.commands.run("echo out; echo err >&2; exit 3").catch((e) => e);
    assert.ok(error instanceof e2b.CommandExitError);
    has(error, { exitCode: 3, stdout: "out\n", stderr: "err\n", error: "exit status 3" });
  });

  it("ends a command at its timeout, attached or not", async () => {
    const detached = await box.commands.run("sleep 600", { background: true, timeoutMs: 2000 });
    await detached.disconnect();
    await fails(box.commands.run("sleep 600", { timeoutMs: 500 }), e2b.TimeoutError, /timeoutMs/);
    await until(async () => !(await listed(detached.pid)));
  });

  it("lists and kills", async () => {
    const command = await box.commands.run("sleep 601", { background: true, cwd: "/tmp", timeoutMs: 0 });
    has(await listed(command.pid), { cmd: "/bin/bash", args: ["-l", "-c", "sleep 601"], cwd: "/tmp", envs: {} });
    await sh(box, `kill -0 ${command.pid}`);
    assert.equal(await command.kill(), true);
    await fails(command.wait(), e2b.CommandExitError, /signal: killed/);
    assert.equal(await box.commands.kill(command.pid), false);
    await fails(box.commands.connect(999_999), e2b.NotFoundError);
    await fails(box.commands.sendStdin(999_999, "x"), e2b.NotFoundError);
  });

  it("goes on after a disconnect, and takes stdin", async () => {
    const first = await box.commands.run("echo early; cat", { background: true, stdin: true });
    await until(() => first.stdout);
    await first.disconnect();
    const second = await box.commands.connect(first.pid);
    await box.commands.sendStdin(first.pid, "");
    await box.commands.sendStdin(first.pid, "one ");
    await second.sendStdin(new TextEncoder().encode("two"));
    await second.closeStdin();
    assert.equal((await second.wait()).stdout, "one two");
  });

  it("keeps stdin closed unless asked", async () => {
    const command = await box.commands.run("cat; echo done; sleep 600", { background: true });
    await until(() => command.stdout === "done\n");
    await fails(command.sendStdin("x"), e2b.SandboxError, /stdin is closed/);
    await command.kill();
  });

  if (newest) {
    it("streams input", async () => {
      const command = await box.commands.run("cat", { background: true, stdin: true });
      const input = box.commands.streamInput(command.pid);
      await input.send("a");
      await until(() => command.stdout === "a");
      await input.send("b");
      await input.close();
      await command.closeStdin();
      assert.equal((await command.wait()).stdout, "ab");
      const lost = box.commands.streamInput(999_999);
      await until(() => lost.send("x").then(() => false, (error) => error instanceof e2b.NotFoundError));
    });
  }

  it("runs a terminal", async () => {
    let screen = "";
    const onData = (data: Uint8Array) => void (screen += Buffer.from(data));
    const type = (keys: string) => box.pty.sendInput(pid, Buffer.from(keys));
    const first = await box.pty.create({ cols: 100, rows: 30, cwd: "/tmp", user: "root", envs: { WORD: "hi" }, onData });
    const { pid } = first;
    await type("echo $(stty size) $WORD $PWD $USER $TERM\n");
    await until(() => screen.includes("30 100 hi /tmp root xterm-256color"));
    await fails(box.commands.sendStdin(pid, "x"), e2b.InvalidArgumentError);
    await first.disconnect();

    const second = await box.pty.connect(pid, { onData });
    await box.pty.resize(pid, { cols: 50, rows: 20 });
    if (newest) {
      const input = box.pty.streamInput(pid);
      await input.send("echo streamed $((6 * 7))\n");
      await input.close();
      await until(() => screen.includes("streamed 42"));
    }
    await type("stty size; exit\n");
    assert.equal((await second.wait()).exitCode, 0);
    assert.match(screen, /20 50/);
  });

  it("kills a terminal", async () => {
    const terminal = await box.pty.create({ cols: 80, rows: 24, onData() {} });
    assert.equal(await box.pty.kill(terminal.pid), true);
    await fails(terminal.wait(), e2b.CommandExitError);
    assert.equal(await box.pty.kill(terminal.pid), false);
  });
});
