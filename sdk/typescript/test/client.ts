import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { Agent } from "node:http";
import { test } from "node:test";
import { inspect } from "node:util";
import { Amberbox, ConnectionFailedError, ForbiddenError, LimitError, NotFoundError, UnauthorizedError } from "amberbox";
import { amberbox, box, mishap, sh } from "./setup.ts";

test("refusals have a class, a type and a status", async () => {
  await assert.rejects(amberbox.sandboxes.get("sbx_none"), { name: "NotFoundError", type: "not_found", status: 404 });
  await assert.rejects(amberbox.sandboxes.create({ networkPolicy: {} }), { name: "InvalidRequestError", message: /networkPolicy/ });
  await assert.rejects(new Amberbox({ api_key: "abx_wrong" }).account(), UnauthorizedError);
  await assert.rejects(new Amberbox({ url: `${amberbox.url}/elsewhere` }).account(), { name: "ApiError", type: "", status: 404 });
  await assert.rejects(new Amberbox({ url: "http://127.0.0.1:1" }).account(), { name: "ConnectionFailedError", sent: false });
});

test("values that would change their meaning on the way are refused", async () => {
  await assert.rejects(amberbox.secrets.delete("default", ".."), TypeError);
  await assert.rejects(amberbox.sandboxes.restore(undefined), TypeError);
  await assert.rejects(box.snapshot({ expires_at: new Date("soon") }), /expires_at is Invalid Date/);
  await assert.rejects(amberbox.sandboxes.create({ timeout_seconds: NaN }), /timeout_seconds is NaN/);
  assert.throws(() => new Amberbox({ apiKey: "abx_other" }), /unknown option apiKey/);
});

test("the saved key goes only to its own server, and is never shown", async (t) => {
  const { env } = process;
  t.after(() => (process.env = env));
  process.env = { XDG_CONFIG_HOME: "config" };
  mkdirSync("config/amberbox", { recursive: true });
  writeFileSync("config/amberbox/config.json", JSON.stringify({ url: `${amberbox.url}/v1/`, api_key: env.AMBERBOX_API_KEY }));
  assert.equal((await new Amberbox().account()).plan, "standard");
  await assert.rejects(new Amberbox({ url: amberbox.url.replace("127.0.0.1", "localhost") }).account(), UnauthorizedError);
  assert.ok(!inspect(new Amberbox(), { depth: 3 }).includes(env.AMBERBOX_API_KEY));

  writeFileSync("config/amberbox/config.json", '{"api_key": abx_canary}');
  assert.throws(() => new Amberbox(), (error) => /config.json must be/.test(error.message) && !inspect(error).includes("canary"));
});

test("a create whose reply is lost makes one sandbox", async () => {
  await mishap("lose-reply/createSandbox");
  await using created = await amberbox.sandboxes.create({ metadata: { made: "once" } });
  await mishap("lose-reply/listSandboxes");
  const listed = await amberbox.sandboxes.list({ metadata: { made: "once" }, status: ["running", "provisioning"] }).toArray();
  assert.deepEqual(listed.map(({ id }) => id), [created.id]);
  await mishap("lose-reply/deleteSandbox");
});

test("a command is never started twice", async () => {
  await mishap("lose-reply/exec");
  await assert.rejects(box.exec("echo lost >> starts"), (error) => error instanceof ConnectionFailedError && error.sent);
  await mishap("rate-limit/exec");
  await assert.rejects((await new Amberbox({ retry_for_ms: 0 }).sandboxes.get(box.id)).exec("echo refused >> starts"), LimitError);
  await mishap("rate-limit/exec");
  assert.equal(await sh("echo waited >> starts; cat starts"), "lost\nwaited\n");
});

test("a silent command outlasts its connection's idle timeout", async () => {
  const hasty = new Amberbox({ agent: new Agent({ keepAlive: true, timeout: 20 }) });
  assert.equal(await sh("sleep 0.2; echo done", await hasty.sandboxes.get(box.id)), "done\n");
});

test("groups, secrets and keys", async () => {
  const group = await amberbox.groups.create({ name: "a team/é", network_ceiling: { type: "deny_all" } });
  assert.equal((await amberbox.groups.get("a team/é")).network_ceiling.type, "deny_all");
  assert.equal((await amberbox.groups.update(group.id, { network_ceiling: null })).network_ceiling, null);
  assert.deepEqual((await amberbox.groups.list({ page_size: 1 }).toArray()).map((g) => g.default), [false, true]);

  await amberbox.secrets.put(group.id, { name: "token", host: "api.example.com", value: "hidden" });
  assert.deepEqual((await amberbox.secrets.list(group.id).toArray()).map((s) => s.name), ["token"]);
  await amberbox.secrets.delete(group.id, "token");

  const key = await amberbox.keys.create({ read_only: true });
  const reader = new Amberbox({ api_key: key.key });
  await assert.rejects(reader.groups.delete(group.id), ForbiddenError);
  assert.equal((await amberbox.keys.list().toArray())[0].id, key.id);
  await amberbox.keys.delete(key.id);
  await assert.rejects(reader.account(), UnauthorizedError);

  await amberbox.groups.delete(group.id);
  await assert.rejects(amberbox.groups.get(group.id), NotFoundError);
  assert.deepEqual(await amberbox.usage({ from: "2001-01-01", to: "2001-01-02" }).toArray(), []);
});

test("images", async () => {
  const loaded = await amberbox.images.load("image.tar", "team/loaded:1");
  assert.equal((await amberbox.images.get("team/loaded:1")).id, loaded.id);
  assert.ok((await amberbox.images.list().toArray()).some(({ id }) => id === loaded.id));
  await amberbox.images.delete(loaded.name);

  // Only the operator may pull from loopback.
  const { TEST_ADMIN_KEY, TEST_IMAGE, TEST_IMAGE_USERNAME: username, TEST_IMAGE_PASSWORD: password } = process.env;
  const { images } = new Amberbox({ api_key: TEST_ADMIN_KEY });
  await assert.rejects(images.pull(TEST_IMAGE), ForbiddenError);
  let last;
  const pulled = await images.pull(TEST_IMAGE, { username, password, onProgress: (progress) => (last = progress) });
  await images.delete(pulled.id);
  assert.equal(pulled.digest, loaded.digest);
  assert.ok(last.done_bytes > 0);
});
