// Times one step through E2B's SDK or through /v1: once to warm up, and then for each line of input.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { createInterface } from "node:readline";
import { Sandbox } from "e2b";

interface Box {
  run(command: string): Promise<string>;
  upload(data: Blob): Promise<unknown>;
  download(): Promise<ArrayBuffer | Uint8Array>;
  remove(): Promise<unknown>;
}

const file = "/workspace/big";

async function createByE2B(): Promise<Box> {
  const box = await Sandbox.create({ timeoutMs: 3_600_000 });
  return {
    run: async (command) => (await box.commands.run(command)).stdout,
    upload: (data) => box.files.write(file, data),
    download: () => box.files.read(file, { format: "bytes" }),
    remove: () => box.kill(),
  };
}

async function call(method: string, path: string, body?: string | Blob, type = "application/json"): Promise<Response> {
  const headers = { Authorization: `Bearer ${process.env.E2B_API_KEY}`, "Content-Type": type, Accept: type };
  const reply = await fetch(`${process.env.E2B_API_URL}/v1/sandboxes${path}`, { method, headers, body });
  assert.ok(reply.ok, `${method} ${path}: ${reply.status}`);
  return reply;
}

async function createByV1(): Promise<Box> {
  const { id } = await (await call("POST", "", "{}")).json();
  const [content, raw] = [`/${id}/files?path=${file}`, "application/octet-stream"];
  return {
    run: async (command) => (await (await call("POST", `/${id}/exec`, JSON.stringify({ argv: ["/bin/bash", "-l", "-c", command] }))).json()).stdout,
    upload: async (data) => (await call("PUT", content, data, raw)).text(),
    download: async () => (await call("GET", content, undefined, raw)).arrayBuffer(),
    remove: async () => (await call("DELETE", `/${id}`)).text(),
  };
}

const [client, step, size] = process.argv.slice(2);
const create = client === "e2b" ? createByE2B : createByV1;
const data = new Blob([randomBytes(Number(size))]);
const box = await create();
if (step === "download") await box.upload(data);

/** Each returns the sandbox that it has made, if any. */
const steps: Record<string, () => Promise<Box | void>> = {
  create,
  run: async () => assert.equal(await box.run("echo ok"), "ok\n"),
  upload: async () => void (await box.upload(data)),
  download: async () => assert.equal((await box.download()).byteLength, data.size),
};

async function sample(): Promise<void> {
  const start = performance.now();
  const made = await steps[step]();
  const took = performance.now() - start;
  await made?.remove();
  console.log(took);
}

await sample();
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
while (!(await lines.next()).done) await sample();
await box.remove();
