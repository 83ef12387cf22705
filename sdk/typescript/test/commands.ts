import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { CommandError, NotFoundError } from "amberbox";
import { box, mishap, readUntil } from "./setup.ts";

test("exec returns the result, and throws only if asked to check", async () => {
  const result = await box.exec('cat; echo "$A $PWD" >&2; exit 3', { stdin: "é", env: { A: "a" }, cwd: "/tmp" });
  assert.deepEqual([result.stdout, result.stderr, result.exit_code], ["é", "a /tmp\n", 3]);
  assert.equal((await box.exec(["echo", "$HOME; *"])).stdout, "$HOME; *\n");
  await assert.rejects(
    box.exec("sleep 60", { timeout_ms: 20, check: true }),
    (error) => error instanceof CommandError && error.execution.status === "timeout",
  );
});

test("a stream is exact to the byte, across a broken connection", async () => {
  const input = randomBytes(3 << 20);
  await using process = await box.spawn("cat", { stdin: "first", open_stdin: true });
  assert.equal(await readUntil(process, "first"), "first");
  await mishap("cut");
  await process.write("second");
  assert.equal(await readUntil(process, "second"), "second");
  const writing = process.write(input, { close: true });
  const chunks = [];
  for await (const { data } of process) chunks.push(data);
  await writing;
  assert.ok(Buffer.concat(chunks).equals(input));
  assert.deepEqual([process.result.exit_code, process.result.truncated], [0, false]);
});

test("text keeps a character whole", async () => {
  await using process = await box.spawn(String.raw`printf 'a\303'; read; printf '\251'`, { open_stdin: true });
  assert.equal(await readUntil(process, "a"), "a");
  await process.closeStdin();
  assert.equal(await readUntil(process, "é"), "é");
});

test("a background command is listed, reattached to and signalled", async () => {
  const { id } = await box.background("trap 'echo bye; exit 7' TERM; echo up; sleep 60 & wait");
  assert.equal((await box.executions({ page_size: 2 }).toArray())[0].id, id);
  await using process = box.process(id);
  await readUntil(process, "up");
  await process.kill("TERM");
  const result = await process.wait();
  assert.deepEqual([result.stdout, result.exit_code], ["up\nbye\n", 7]);
  await assert.rejects(box.process("exe_none").wait(), NotFoundError);
});

test("a signal ends the waiting, and not the command", async () => {
  const stop = new AbortController();
  const process = await box.spawn("sleep 60", { signal: stop.signal });
  const waiting = process.wait();
  stop.abort(new Error("enough"));
  await assert.rejects(waiting, { message: "enough" });
  assert.equal((await process.get()).status, "running");
  await process.kill();
});

test("a terminal resizes, reconnects and is attached to again", async () => {
  const first = await box.terminal({ command: "stty -echo; stty size; while read; do stty size; done", rows: 10, cols: 50 });
  await readUntil(first, "10 50\r\n");
  await first.resize({ rows: 30, cols: 100 });
  await first.write("\n");
  await readUntil(first, "30 100\r\n");
  await mishap("cut");
  await using second = await box.attachTerminal(first.id, { offset: first.offset });
  await second.write("\n");
  assert.equal(await readUntil(first, "\n"), "30 100\r\n");
  const reading = first[Symbol.asyncIterator]().next();
  first.close();
  assert.ok((await reading).done);

  await second.write("\x04");
  let screen = "";
  for await (const chunk of second) screen += chunk.text;
  assert.deepEqual([screen, second.result.exit_code], ["30 100\r\n", 0]);
  await assert.rejects(box.attachTerminal("exe_none"), NotFoundError);
});

test("ports have URLs, and tunnels close each direction apart", async () => {
  const port = await box.ports.expose(9000);
  assert.deepEqual(await box.ports.list().toArray(), [port]);
  await box.ports.delete(9000);
  assert.deepEqual(await box.ports.list().toArray(), []);

  const count = `import socket; s = socket.create_server(("127.0.0.1", 9000)); print("up", flush=True)
c, _ = s.accept(); c.sendall(b"%d" % len(c.makefile("rb").read()))`;
  await using server = await box.spawn(["python3", "-c", count]);
  await readUntil(server, "up");
  assert.equal(await text((await box.ports.connect(9000)).end(Buffer.alloc(3_000_000))), "3000000");
});
