import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { get } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { api, connect, env, http, idIn, stdio, transports } from "./connect.ts";

const page = readFileSync("docs/mcp.md", "utf8");
const examples = (language: string) => [...page.matchAll(new RegExp("```" + language + "\n(.*?)```", "gs"))].map((match) => match[1]);

for (const [name, transport] of Object.entries(transports)) {
  test(name, async (t) => {
    const { call, refuses, create, sh } = await connect(t, transport([]));
    const sandbox = await create({ name });

    await t.test("commands", async () => {
      assert.equal(await sh(sandbox, "pwd; echo no >&2; exit 3", { cwd: "/tmp" }), "Exit code 3.\n--- stdout ---\n/tmp\n--- stderr ---\nno\n");
      const execution = idIn(await sh(sandbox, "until [ -e go ]; do sleep 0.02; done; echo went", { background: true }), "exe");
      const [slow, waited] = await Promise.all([sh(sandbox, "sleep 60", { timeout_seconds: 1 }), call("read_output", { sandbox, execution, wait_seconds: 1 })]);
      assert.match(slow, /Killed at its timeout/);
      assert.match(waited, /^Running/);
      await sh(sandbox, "touch go");
      assert.equal(await call("read_output", { sandbox, execution, wait_seconds: 50 }), "Exit code 0.\n--- stdout ---\nwent\n");
    });

    // pages follows a reply's hints to the end.
    async function pages(tool: string, args, offset: number) {
      const reply = (await call(tool, { sandbox, ...args, offset })).replace(/^Exit code 0.\n/, "");
      const more = reply.match(/\n\[More follows: call \w+ with offset (\d+)\.\]$/);
      return more ? reply.slice(0, more.index) + (await pages(tool, args, Number(more[1]))) : reply;
    }
    const content = Array.from({ length: 5000 }, (_, i) => `€😀${i}`).join("");

    await t.test("files", async () => {
      const path = "new/it's $a file";
      await call("write_file", { sandbox, path, content });
      assert.equal(await pages("read_file", { path }, 0), content);
      await sh(sandbox, "yes | head -c 20M > big");
      assert.match(await call("read_file", { sandbox, path: "big" }), /offset 16384\.\]$/);
      await refuses("read_file", { sandbox, path, offset: 1e6 }, /past the end/);
      await refuses("read_file", { sandbox, path: "/bin/bash" }, /binary/);
      await refuses("read_file", { sandbox, path: "missing" }, /missing/);
    });

    await t.test("long output says what was cut and how to get it", async () => {
      const both = await sh(sandbox, "cat new/*; cat new/* >&2");
      const [, start, cut, execution, offset, end] = both.match(
        /--- stderr ---\n(.*)\n\[(\d+) bytes were cut.* execution (\w+), stream stderr and offset (\d+)\.\]\n(.*)$/,
      )!;
      assert.ok(content.endsWith(end));
      assert.equal(Buffer.byteLength(start + end) + Number(cut), Buffer.byteLength(content));
      assert.equal(start + (await pages("read_output", { execution, stream: "stderr" }, Number(offset))), content);

      await sh(sandbox, "head -c 100K /dev/urandom");
      const flood = await sh(sandbox, "head -c 5M big; echo last");
      assert.match(flood, /redirect it to a file.*last\n$/s);
      await refuses("read_output", { sandbox, execution: idIn(flood, "exe"), stream: "stdout", offset: 2 << 20 }, /redirect/);
    });

    await t.test("bad arguments", async () => {
      await refuses("run_command", { sandbox }, /command/);
      await refuses("run_command", { sandbox: "..", command: "true" }, /list_sandboxes/);
      await refuses("run_command", { sandbox, command: "true", timeout_seconds: -1 }, /from 1 to/);
      await refuses("run_command", { sandbox, command: "true", timeout_seconds: 86401 }, /from 1 to 86400/);
      await sh(sandbox, "true", { timeout_seconds: 86400 });
      await refuses("run_command", { sandbox, command: "true", background: "x".repeat(1e5) }, /background/);
      await refuses("write_file", { sandbox, path: "big" }, /content/);
      await refuses("fork_sandbox", { sandbox, count: 101 }, /100/);
      await refuses("create_sandbox", { snapshot: "missing" }, /no snapshot/);
    });

    await t.test("ports, snapshots, rollback and fork", async () => {
      await sh(sandbox, "echo before > state; exec python3 -m http.server 8000", { background: true });
      await sh(sandbox, "until curl -s localhost:8000; do sleep 0.02; done");
      const url = new URL(await call("expose_port", { sandbox, port: 8000 }));
      const served = () => new Promise((done) => get(`${env.AMBERBOX_URL}/state`, { headers: { Host: url.host } }, (reply) => done(text(reply))));
      await call("snapshot_sandbox", { sandbox, name });
      await call("write_file", { sandbox, path: "state", content: "after" });
      assert.equal(await served(), "after");
      const fork = idIn(await call("fork_sandbox", { sandbox }), "sbx");
      await call("rollback_sandbox", { sandbox, snapshot: name });
      assert.equal(await served(), "before\n");
      assert.match(await sh(fork, "curl -s localhost:8000/state"), /after$/);

      assert.equal(await call("list_sandboxes"), `${fork} running\n${sandbox} running ${name}`);
      await call("destroy_sandbox", { sandbox: fork });
      await call("destroy_sandbox", { sandbox });
      await refuses("run_command", { sandbox, command: "true" }, /delet/);
    });
  });
}

test("the manual", async (t) => {
  const key = execFileSync("sh", ["-ec", examples("sh")[0]], { encoding: "utf8" }).match(/abx_\S+/)![0];
  const [local, remote] = examples("json").map((json) => JSON.parse(json.replace("KEY", key).replace("http://127.0.0.1:7340", env.AMBERBOX_URL)).mcpServers.amberbox);
  const documented = [...page.matchAll(/^\| `(\w+)` \| (.*?) \|/gm)].map(([, tool, args]) => [tool, args.match(/\w+/g)!.sort()]);
  for (const transport of [stdio(local.command, local.args, key), http(remote.url, remote.headers)]) {
    const { client, call } = await connect(t, transport);
    const { tools } = await client.listTools();
    assert.deepEqual(tools.map((tool) => [tool.name, Object.keys(tool.inputSchema.properties!).sort()]).sort(), documented.sort());
    const created = await call("create_sandbox");
    assert.match(created, /allow_list.*api\.example\.com/);
    assert.equal((await api("DELETE", `/sandboxes/${idIn(created, "sbx")}`)).group_id, (await api("GET", "/groups/agent")).id);
  }
});

test("bad keys and settings are refused", async (t) => {
  await assert.rejects(connect(t, transports.http([], "abx_wrong")), { code: 401 });
  for (const query of ["alow=example.com", "allow=", "allow=a.example.com;x=1", "network=open", "network=deny_all&network=allow_all", "network=allow_all&allow=example.com"]) {
    await assert.rejects(connect(t, http(`${env.AMBERBOX_URL}/v1/mcp?${query}`, { Authorization: `Bearer ${env.AMBERBOX_API_KEY}` })), { code: 400 }, query);
  }
  for (const [flag, why] of [["--allow=*", "invalid network policy"], ["--group=missing", "no group"]]) {
    assert.match(spawnSync("amberbox", ["mcp", flag], { encoding: "utf8" }).stderr, new RegExp(why));
  }
  assert.equal(spawnSync("amberbox", ["mcp"]).status, 0, "it ends with its input");

  const reader = await connect(t, transports.http([], (await api("POST", "/keys", { read_only: true })).key));
  await reader.refuses("create_sandbox", {}, /read-only/);
});
