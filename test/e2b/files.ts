import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { after, before, describe, it } from "node:test";
import { gzipSync } from "node:zlib";
import type * as SDK from "e2b";
import { Sandbox, e2b, fails, has, own, sh, together, until, v1 } from "./setup.ts";

describe("files", together, () => {
  let box: SDK.Sandbox;
  let files: SDK.Sandbox["files"];
  before(async () => {
    box = await Sandbox.create();
    files = box.files;
  });
  after(() => box.kill());

  it("writes every kind of data in every way", async () => {
    const bytes = new Uint8Array(randomBytes(300_000));
    const blob = new Blob([bytes]);
    const ways: [ArrayBuffer | Blob | ReadableStream, SDK.FilesystemWriteOpts][] = [
      [bytes.buffer, {}],
      [blob, { useOctetStream: true }],
      [blob, { gzip: true }],
      [blob.stream(), {}],
      [blob.stream(), { gzip: true }],
    ];
    for (const [i, [data, opts]] of ways.entries()) {
      has(await files.write(`ways/${i}`, data, opts), { name: `${i}`, path: `/home/user/ways/${i}`, type: "file" });
      assert.deepEqual(await files.read(`ways/${i}`, { format: "bytes" }), bytes);
    }
    for (const body of [await files.read("ways/0", { format: "blob", gzip: true }), await files.read("ways/0", { format: "stream" })]) {
      assert.deepEqual(new Uint8Array(await new Response(body).arrayBuffer()), bytes);
    }
    await files.write("~/ways/0", "");
    assert.equal(await files.read("ways/0"), "");
    assert.match(await files.read("/proc/version"), /Linux/);
  });

  it("writes many at once", async () => {
    const paths = ["many/a/b.txt", '/tmp/é "x" 100%.txt'];
    const written = await files.writeFiles(paths.map((path) => ({ path, data: path })));
    assert.deepEqual(written.map((file) => file.path), ["/home/user/many/a/b.txt", paths[1]]);
    for (const path of paths) assert.equal(await files.read(path), path);
  });

  it("keeps a file when its upload is cut short", async () => {
    await files.write("whole", "old");
    const uploads: [Record<string, string>, BodyInit][] = [
      [{ "Content-Type": "multipart/form-data; boundary=b" }, '--b\r\nContent-Disposition: form-data; name="file"\r\n\r\nnew'],
      [{ "Content-Encoding": "gzip" }, new Uint8Array(gzipSync("new").subarray(0, -4))],
    ];
    for (const [headers, body] of uploads) {
      assert.equal((await fetch(await box.uploadUrl("whole"), { method: "POST", headers, body })).status, 400);
      assert.equal(await files.read("whole"), "old");
    }
  });

  it("acts for a user", async () => {
    has(await files.write("mine", "x", { user: "root" }), { path: "/root/mine" });
    has(await files.getInfo("mine", { user: "root" }), { owner: "root", group: "root" });
    assert.equal(await files.read("mine", { user: "root" }), "x");
    assert.equal(await files.exists("mine"), false);
    await fails(files.read("mine", { user: "nobody-here" }), e2b.AuthenticationError);
  });

  it("makes, lists, moves and removes", async () => {
    assert.deepEqual([await files.makeDir("tree/a/deep"), await files.makeDir("tree/a")], [true, false]);
    await files.write("tree/b.txt", "four");
    await sh(box, "ln -s b.txt tree/link");
    const names = async (depth?: number) => (await files.list("tree", { depth })).map((entry) => entry.name);
    assert.deepEqual(await names(), ["a", "b.txt", "link"]);
    assert.deepEqual(await names(2), ["a", "deep", "b.txt", "link"]);
    const [folder, file, link] = await files.list("tree");
    has(folder, { type: "dir", mode: 0o755, permissions: "drwxr-xr-x", owner: "user" });
    has(file, { type: "file", path: "/home/user/tree/b.txt", size: 4, mode: 0o644, permissions: "-rw-r--r--", group: "user", symlinkTarget: undefined });
    has(link, { symlinkTarget: file.path });
    assert.ok(Math.abs(file.modifiedTime!.getTime() - Date.now()) < 600_000);
    assert.deepEqual(await files.getInfo("tree/b.txt"), file);

    has(await files.rename("tree/b.txt", "tree/new/c.txt"), { name: "c.txt", path: "/home/user/tree/new/c.txt", size: 4 });
    await files.remove("tree");
    await files.remove("tree");
    assert.equal(await files.exists("tree"), false);
  });

  it("fails with the right class", async () => {
    for (const call of ["read", "getInfo", "list"] as const) await fails(files[call]("missing"), e2b.FileNotFoundError);
    await fails(files.rename("missing", "other"), e2b.FileNotFoundError);
    await fails(files.watchDir("missing", () => {}), e2b.FileNotFoundError);
    await fails(files.read("/tmp"), e2b.InvalidArgumentError);
    await fails(files.write("/tmp", "x"), e2b.InvalidArgumentError);
    await fails(files.list("/etc/passwd"), e2b.InvalidArgumentError);
    await fails(files.makeDir("/etc/passwd"), e2b.InvalidArgumentError);
    await fails(files.watchDir("/etc/passwd", () => {}), e2b.InvalidArgumentError);
  });

  it("says when the disk is full", async (t) => {
    const tiny = own(t, await Sandbox.connect((await v1("POST", "/sandboxes", { size: "tiny" })).id));
    await sh(tiny, "cat /dev/zero > full; true");
    await fails(tiny.files.write("more", new Blob([randomBytes(4 << 20)])), e2b.NotEnoughSpaceError);
  });

  it("keeps metadata", async () => {
    const metadata = { author: "ada", "build-id": "7" };
    has(await files.write("meta/a", "x", { metadata }), { metadata });
    has(await files.rename("meta/a", "meta/b"), { metadata });
    await sh(box, `python3 -c 'import os; os.setxattr("meta/b", "user.e2b.more", b"yes"); os.setxattr("meta/b", "user.other", b"no")'`);
    has((await files.list("meta"))[0], { metadata: { ...metadata, more: "yes" } });
    await files.write("meta/b", "y");
    has(await files.getInfo("meta/b"), { metadata: undefined });
    await fails(files.write("meta/c", "x", { metadata: { big: "x".repeat(9000) } }), e2b.InvalidArgumentError);
  });

  it("watches a folder", async () => {
    await files.makeDir("watched/inner");
    const flat: string[] = [];
    const deep: string[] = [];
    const watches = [
      await files.watchDir("watched", (e) => void flat.push(`${e.type} ${e.name} ${e.entry}`)),
      await files.watchDir("watched", (e) => void deep.push(`${e.type} ${e.name} ${e.entry?.size}`), { recursive: true, includeEntry: true }),
    ];
    await files.write("watched/inner/a", "four");
    await until(() => deep.length === 2);
    assert.deepEqual(deep, ["create inner/a 4", "write inner/a 4"]);
    await sh(box, "cd watched; echo > b; chmod 600 b; mv b c; rm c");
    await until(() => flat.includes("remove c undefined"));
    assert.deepEqual([...new Set(flat)], ["create b", "write b", "chmod b", "rename b", "create c", "remove c"].map((e) => `${e} undefined`));
    for (const watch of watches) await watch.stop();

    const ended = await new Promise((onExit) => files.watchDir("watched", () => {}, { timeoutMs: 1000, onExit }).catch(onExit));
    assert.ok(ended instanceof e2b.TimeoutError, `${ended}`);
  });

  it("signs URLs", async () => {
    const form = new FormData();
    form.append("file", new Blob(["<script>"]), "elsewhere");
    const uploaded = await fetch(await box.uploadUrl("signed.html", { user: "root" }), { method: "POST", body: form });
    assert.deepEqual(await uploaded.json(), [{ name: "signed.html", path: "/root/signed.html", type: "file" }]);
    const anywhere = await fetch(await box.uploadUrl(), { method: "POST", body: form });
    has((await anywhere.json())[0], { path: "/home/user/elsewhere" });

    const link = await box.downloadUrl("signed.html", { user: "root", useSignatureExpiration: 600 });
    const page = await fetch(link);
    assert.deepEqual([await page.text(), page.headers.get("content-security-policy")], ["<script>", "sandbox"]);
    for (const altered of [link.replace("signed.html", "other"), link.replace("=root", "=user"), link + "0", link.split("&signature")[0]]) {
      assert.equal((await fetch(altered)).status, 401);
    }
    assert.equal((await fetch(link, { method: "POST", body: form })).status, 401);
    assert.match((await (await fetch(link.replace("=v1_", "=v1_x"))).json()).message, /malformed/);
    const expired = await fetch(await box.downloadUrl("elsewhere", { useSignatureExpiration: -10 }));
    assert.deepEqual(await expired.json(), { code: 401, message: "signature is already expired" });
  });
});
