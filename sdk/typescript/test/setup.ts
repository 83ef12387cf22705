import assert from "node:assert/strict";
import { Amberbox } from "amberbox";

export const amberbox = new Amberbox();
export const box = await amberbox.sandboxes.create();

/** Asks the proxy before the server for one of the mishaps in test/sdk_proxy_test.go. */
export async function mishap(name) {
  assert.ok((await fetch(`${amberbox.url}/mishap/${name}`, { method: "POST" })).ok);
}

export async function sh(command, sandbox = box) {
  return (await sandbox.exec(command, { check: true })).stdout;
}

/** Reads output up to and including a text. */
export async function readUntil(process, wanted) {
  let seen = "";
  for await (const { text } of process) if ((seen += text).includes(wanted)) return seen;
  assert.fail(`${JSON.stringify(wanted)} is not in ${JSON.stringify(seen)}`);
}
