import assert from "node:assert/strict";
import * as fs from "node:fs";
import { Readable } from "node:stream";
import { test } from "node:test";
import { ConnectionFailedError, NotFoundError } from "amberbox";
import { box, mishap, sh } from "./setup.ts";

const { files } = box;

test("files are written, read, listed and deleted", async () => {
  const name = "a b+&#?%é.txt";
  await files.write(`notes/${name}`, "é", { mode: 0o600 });
  await files.write("notes/deep/bytes", new Uint8Array([0, 255]));
  await files.write("notes/empty", "");
  assert.equal(await files.readText(`notes/${name}`), "é");
  assert.deepEqual([...(await files.read("notes/deep/bytes"))], [0, 255]);
  assert.equal(await files.readText("notes/empty"), "");
  assert.match((await files.stat(`notes/${name}`)).mode, /600$/);
  assert.deepEqual((await files.list("notes", { recursive: true })).map((e) => e.name).sort(), [name, "deep", "deep/bytes", "empty"]);
  await files.delete("notes", { recursive: true });
  await assert.rejects(files.read("notes/empty"), NotFoundError);
});

test("a large file streams, and a transfer that is cut short fails", async () => {
  const block = Buffer.alloc(1 << 20);
  assert.equal((await files.write("large", Readable.from(Array(32).fill(block)))).size_bytes, 32 << 20);
  let received = 0;
  await assert.rejects(async () => {
    for await (const chunk of await files.stream("large")) {
      if (!received) await mishap("cut");
      received += chunk.length;
    }
  }, ConnectionFailedError);
  assert.ok(received < 32 << 20);
  await files.delete("large");
});

test("a transfer that fails leaves the old file", async () => {
  fs.writeFileSync("script", "old", { mode: 0o755 });
  await files.upload("script", "script");
  async function* failing() {
    yield Buffer.alloc(1 << 20);
    throw new Error("the source failed");
  }
  await assert.rejects(files.write("script", failing()), { message: "the source failed" });
  await assert.rejects(files.upload("missing", "script"), { code: "ENOENT" });
  await assert.rejects(files.download("missing", "script"), NotFoundError);
  assert.equal(await sh("test -x script && cat script && echo new > script"), "old");
  assert.equal(fs.readFileSync("script", "utf8"), "old");
  await files.download("script", "script");
  assert.equal(fs.readFileSync("script", "utf8"), "new\n");
});

test("a folder goes in and comes out, without what is unsafe", async () => {
  fs.mkdirSync("project/@scope/empty", { recursive: true });
  fs.writeFileSync("project/run", "echo ran", { mode: 0o755 });
  fs.symlinkSync("../run", "project/@scope/link");
  await files.uploadFolder("project", "tree");
  assert.equal(await sh("cd tree; @scope/link; ln -s @scope/link chain; chmod u+s run"), "ran\n");
  await sh("cd tree; ln -s /etc/passwd absolute; ln -s ../.. up; ln -s chain/../x late");

  assert.deepEqual((await files.downloadFolder("tree", "out/tree")).sort(), ["absolute", "late", "up"]);
  assert.deepEqual(fs.readdirSync("out/tree", { recursive: true }).sort(), ["@scope", "@scope/empty", "@scope/link", "chain", "run"]);
  assert.equal(fs.readFileSync("out/tree/chain", "utf8"), "echo ran");
  assert.equal(fs.statSync("out/tree/run").mode & 0o7700, 0o700);
  await assert.rejects(files.uploadFolder("missing", "tree"), { code: "ENOENT" });
});

test("a watch reports changes, and where it may have missed some", async () => {
  await sh("mkdir watched");
  await using watch = await files.watch("watched", { recursive: true });
  const changes = watch[Symbol.asyncIterator]();
  await sh("mkdir watched/a\u2028b");
  assert.deepEqual((await changes.next()).value, { type: "create", path: "/home/user/watched/a\u2028b", directory: true });
  await mishap("cut");
  assert.equal((await changes.next()).value.type, "overflow");
  await assert.rejects(files.watch("missing"), NotFoundError);
});
