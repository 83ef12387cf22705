// What the tests share. test/e2b_test.go runs them once for each version of the SDK.
import assert from "node:assert/strict";
import http from "node:http";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";
import type * as SDK from "e2b";

type Host = { Name: string; Addr: string };

export const world: Record<"sdk" | "cli" | "ca" | "range" | "strangerKey" | "readOnlyKey", string> &
  Record<"echo" | "git" | "other" | "forbidden", Host> = JSON.parse(process.env.WORLD!);
export const e2b: typeof SDK = createRequire(import.meta.url)(world.sdk);
export const { Sandbox } = e2b;
export const newest = world.sdk === "e2b";
export const together = { concurrency: 4, timeout: 300_000 };
export const url = process.env.E2B_API_URL!;

type Test = { after(cleanup: () => unknown): void };

/** Kills a sandbox when its test ends. */
export function own(t: Test, sandbox: SDK.Sandbox | Error): SDK.Sandbox {
  if (sandbox instanceof Error) throw sandbox;
  t.after(() => sandbox.kill());
  return sandbox;
}

export async function create(t: Test, opts: SDK.SandboxOpts = {}) {
  return own(t, await Sandbox.create(opts));
}

export async function sh(sandbox: SDK.Sandbox, command: string, opts: Pick<SDK.CommandStartOpts, "user" | "cwd" | "envs"> = {}) {
  return (await sandbox.commands.run(command, opts)).stdout.trim();
}

export async function until(condition: () => unknown) {
  for (const deadline = Date.now() + 60_000; !(await condition()); await sleep(25)) {
    assert.ok(Date.now() < deadline, `gave up waiting for ${condition}`);
  }
}

/** Checks the class and the message of a failure. */
export async function fails(call: Promise<unknown>, kind: new (...args: never[]) => Error, message = /./) {
  await assert.rejects(call, (error: Error) => {
    assert.ok(error instanceof kind, `${error} is no ${kind.name}`);
    assert.match(error.message, message);
    return true;
  });
}

/** Checks the fields of actual that expected has. */
export function has(actual: object | undefined, expected: object) {
  assert.deepEqual(Object.fromEntries(Object.keys(expected).map((key) => [key, Reflect.get(actual!, key)])), expected);
}

/** Calls Amberbox's own API. */
export async function v1(method: string, path: string, body?: object) {
  const headers = { Authorization: `Bearer ${process.env.E2B_API_KEY}`, "Content-Type": "application/json" };
  const reply = await fetch(`${url}/v1${path}`, { method, headers, body: JSON.stringify(body) });
  const text = await reply.text();
  assert.ok(reply.ok, text);
  return JSON.parse(text);
}

/** Asks the server for a host, as a browser would, which resolves every name under localhost. */
export function visit(host: string, headers: Record<string, string> = {}) {
  return new Promise<{ status?: number; body: string }>((resolve, reject) => {
    http
      .get(url, { headers: { Host: host, ...headers } }, async (reply) => {
        resolve({ status: reply.statusCode, body: (await reply.toArray()).join("") });
      })
      .on("error", reject);
  });
}

/** Has a sandbox trust the mock hosts as it would public ones. */
export async function trustWorld(sandbox: SDK.Sandbox) {
  await sh(sandbox, `echo "$CA" >> "$SSL_CERT_FILE"`, { user: "root", envs: { CA: world.ca } });
  return sandbox;
}
