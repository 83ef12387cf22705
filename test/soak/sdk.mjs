// Makes the call on each line of stdin with the TypeScript SDK; see sdks_test.go.
import { createInterface } from "node:readline";
import { Amberbox, AmberboxError } from "amberbox";

const { sandboxes } = new Amberbox();
const on = (call) => async (id, ...args) => call(await sandboxes.get(id), ...args);

const calls = {
  run: on(async (box, script) => (await box.exec(script, { check: true })).stdout),
  write: on((box, path, content) => box.files.write(path, content)),
  read: on((box, path) => box.files.readText(path)),
  create: async () => (await sandboxes.create({ network_policy: { type: "deny_all" } })).id,
  restore: async (snapshot) => (await sandboxes.restore(snapshot)).id,
  fork: on(async (box) => (await box.fork())[0].id),
  capture: on(async (box, kind) => (await box.snapshot({ kind })).id),
  remove: on((box) => box.delete()),
  suspend: on((box) => box.suspend()),
  resume: on((box) => box.resume()),
  rollBack: on((box, snapshot) => box.rollback(snapshot)),
};

for await (const line of createInterface(process.stdin)) {
  const [name, ...args] = JSON.parse(line);
  try {
    console.log(JSON.stringify({ result: String(await calls[name](...args)) }));
  } catch (error) {
    if (!(error instanceof AmberboxError)) throw error;
    console.log(JSON.stringify({ error: String(error), status: error.status }));
  }
}
