import assert from "node:assert/strict";
import { test } from "node:test";
import { api, connect, env, idIn, transports } from "./connect.ts";

// No sandbox here may contact FORBIDDEN; the Go test counts. OTHER shows that a wide sandbox does get out.
const { ALLOWED, OTHER, FORBIDDEN } = env;
const probe = (...hosts: string[]) => `for host in ${hosts.join(" ")}; do curl -sk -m 20 https://$host; done; true`;
const allow = (...rules: string[]) => ({ type: "allow_list", rules });

const wide = (await api("POST", "/sandboxes", {})).id;
assert.equal((await api("POST", `/sandboxes/${wide}/exec`, { command: probe(OTHER) })).stdout, OTHER);

const setPolicy = (sandbox: string, network_policy) => api("PATCH", `/sandboxes/${sandbox}`, { network_policy });
async function snapshotWith(policy, sandbox = wide) {
  await setPolicy(sandbox, policy);
  return (await api("POST", `/sandboxes/${sandbox}/snapshots?wait=true`, {})).id;
}
const narrower = await snapshotWith({ type: "deny_all" });
const crosswise = await snapshotWith(allow(FORBIDDEN));
const wider = await snapshotWith({ type: "allow_all" });

await api("POST", "/groups", { name: "strict", default_network_policy: { type: "deny_all" } });
const stranger = (await api("POST", "/sandboxes", { group_id: "strict" })).id;
const strangers = await snapshotWith(allow(ALLOWED), stranger);

for (const [name, transport] of Object.entries(transports)) {
  test(name, async (t) => {
    const { client, call, refuses, create, sh } = await connect(t, transport([["allow", ALLOWED]]));
    const reaches = async (sandbox: string, host?: string) =>
      assert.equal(await sh(sandbox, probe(ALLOWED, FORBIDDEN)), "Exit code 0." + (host ? `\n--- stdout ---\n${host}` : ""));
    const sandbox = await create();

    await t.test("create and fork", async () => {
      await reaches(sandbox, ALLOWED);
      await reaches(idIn(await call("fork_sandbox", { sandbox }), "sbx"), ALLOWED);
      const network_policy = { type: "allow_all" };
      await refuses("create_sandbox", { network_policy }, /network_policy/);
      await refuses("create_sandbox", { image: `${FORBIDDEN}/image` }, /image/);
      await refuses("fork_sandbox", { sandbox, network_policy }, /network_policy/);
      await refuses("rollback_sandbox", { sandbox, snapshot: wider, network_policy }, /network_policy/);
    });

    await t.test("restore and rollback", async () => {
      const restored = await create({ snapshot: wider });
      await reaches(restored, ALLOWED);
      await call("rollback_sandbox", { sandbox: restored, snapshot: wider });
      await reaches(restored, ALLOWED);
      await refuses("rollback_sandbox", { sandbox: restored, snapshot: narrower }, /wider.*create_sandbox/);
      await reaches(await create({ snapshot: narrower }));
      await refuses("create_sandbox", { snapshot: crosswise }, /cannot be restored/);
      await refuses("create_sandbox", { snapshot: strangers }, /no snapshot/);
    });

    await t.test("no tool takes a wider sandbox, or another group's", async () => {
      await setPolicy(sandbox, allow(ALLOWED, FORBIDDEN));
      const values = { command: probe(FORBIDDEN), execution: "exe_1", path: "a", content: "", snapshot: wider, port: 80 };
      const tools = (await client.listTools()).tools.filter((tool) => tool.inputSchema.required?.includes("sandbox"));
      assert.equal(tools.length, 9);
      for (const { name, inputSchema } of tools) {
        const args = Object.fromEntries(inputSchema.required!.map((arg) => [arg, values[arg]]));
        await refuses(name, { ...args, sandbox: wide }, /more of the network/);
        await refuses(name, { ...args, sandbox }, /more of the network/);
        await refuses(name, { ...args, sandbox: stranger }, /no sandbox/);
      }
      assert.doesNotMatch(await call("list_sandboxes"), new RegExp([wide, sandbox, stranger].join("|")));
    });

    await t.test("with no policy given, the group's default is the bound", async (t) => {
      const strict = await connect(t, transport([["group", "strict"], ["from", strangers]]));
      assert.match(await strict.call("create_sandbox"), /deny_all/);
      await strict.refuses("run_command", { sandbox: stranger, command: "true" }, /more of the network/);
    });

    await t.test("a default that is tightened later holds at once", async (t) => {
      await api("POST", "/groups", { name });
      const model = await connect(t, transport([["group", name]]));
      const before = await model.create();
      await api("PATCH", `/groups/${name}`, { default_network_policy: { type: "deny_all" } });
      assert.match(await model.call("create_sandbox"), /deny_all/);
      await model.refuses("run_command", { sandbox: before, command: "true" }, /more of the network/);
    });
  });
}
