import assert from "node:assert/strict";
import { describe, it } from "node:test";
import type * as SDK from "e2b";
import { Sandbox, create, e2b, fails, has, newest, own, sh, together, trustWorld, v1, world } from "./setup.ts";

const { echo, other, forbidden } = world;
const denyOut = [e2b.ALL_TRAFFIC];
const inject = (value: string, host = echo.Name) => ({ [host]: [{ transform: { headers: { "X-Token": value } } }] });

/** Returns each URL's reply, or "refused". */
async function get(box: SDK.Sandbox, ...urls: string[]) {
  return (await sh(box, urls.map((url) => `curl -sf -m 30 ${url} || printf refused; echo`).join("\n"))).split("\n");
}

describe("network", together, () => {
  it("keeps the rules in a restore, a fork and a resume", async (t) => {
    const network = { allowOut: [echo.Name], denyOut, rules: inject("hunter2") };
    const source = await trustWorld(await create(t, { network }));
    const urls = [`https://${echo.Name}`, `http://${echo.Name}`, `https://${forbidden.Name}`, forbidden.Addr];
    const expected = ["token=hunter2", "token=", "refused", "refused"];
    assert.deepEqual(await get(source, ...urls), expected);
    has((await source.getInfo()).network, { ...network, rules: inject("<hidden>") });
    assert.deepEqual(await get(own(t, (await source.fork())[0]), ...urls), expected);

    // Injected headers are credentials, which a restore gets only on request.
    const { snapshotId } = await source.createSnapshot();
    assert.deepEqual(await get(own(t, await Sandbox.create(snapshotId)), ...urls), expected.with(0, "token="));
    const narrowed = await Sandbox.create(snapshotId, { network: { denyOut: [other.Addr], rules: inject("own") } });
    assert.deepEqual(await get(own(t, narrowed), ...urls), expected.with(0, "token=own"));

    await source.pause();
    assert.deepEqual(await get(await source.connect(), ...urls), expected);
  });

  it("replaces the rules", async (t) => {
    const box = await trustWorld(await create(t, { allowInternetAccess: false }));
    has(await box.getInfo(), { allowInternetAccess: false });
    const reach = () => get(box, `https://${echo.Name}`, other.Addr);
    assert.deepEqual(await reach(), ["refused", "refused"]);
    const steps: [SDK.SandboxNetworkUpdate, string[]][] = [
      [{ allowOut: [other.Addr], denyOut: ({ allTraffic }) => [allTraffic] }, ["refused", other.Name]],
      [{ allowOut: ({ rules }) => [...rules.keys()], rules: inject("late") }, ["token=late", "refused"]],
      [{ allowOut: [echo.Name.replace("echo", "*")], denyOut }, ["token=", "refused"]],
      [{ denyOut: [forbidden.Addr] }, ["token=", "refused"]],
      [{ rules: inject("alone") }, ["token=alone", "refused"]],
      [{ allowOut: [] }, ["refused", "refused"]],
      [{ allowInternetAccess: true, denyOut: [other.Addr, "::/0"] }, ["token=", "refused"]],
      [{ denyOut: [world.range], allowOut: [other.Addr] }, ["refused", other.Name]],
      [{}, ["token=", other.Name]],
      [{ allowInternetAccess: false }, ["refused", "refused"]],
    ];
    for (const [update, expected] of steps) {
      await box.updateNetwork(update);
      assert.deepEqual(await reach(), expected, JSON.stringify(update));
    }
    await fails(box.updateNetwork({ denyOut: ["example.com"] }), e2b.SandboxError, /400/);
    assert.deepEqual(await reach(), ["refused", "refused"]);
  });

  it("allows nothing with an empty list", async (t) => {
    assert.deepEqual(await get(await create(t, { network: { allowOut: [] } }), forbidden.Name), ["refused"]);
  });

  it("clears to the group's default, and takes back what it shows", async (t) => {
    const rules = [{ host: echo.Name }, { cidr: `${other.Addr}/32`, ports: [443] }, { cidr: e2b.ALL_TRAFFIC, ports: [8443] }];
    const group = await v1("POST", "/groups", { name: "listed", default_network_policy: { type: "allow_list", rules } });
    const { key: apiKey } = await v1("POST", "/keys", { group_id: group.id });
    const box = await create(t, { apiKey, allowInternetAccess: true });
    const policy = () => v1("GET", `/sandboxes/sbx_${box.sandboxId}`);
    const network_policy = group.default_network_policy;
    await box.updateNetwork({});
    has(await policy(), { network_policy });

    const bounded = { network_policy, network_bounds: [{ type: "allow_all", deny_cidrs: [`${other.Addr}/32`] }] };
    await box.updateNetwork({ denyOut: [other.Addr] });
    has(await policy(), bounded);
    const shown = (await box.getInfo()).network!;
    has(shown, { allowOut: [echo.Name, other.Addr, e2b.ALL_TRAFFIC], denyOut: [e2b.ALL_TRAFFIC, other.Addr] });
    await box.updateNetwork({ allowOut: shown.allowOut, denyOut: shown.denyOut });
    has(await policy(), bounded);
  });

  it("denies addresses", async (t) => {
    const box = await create(t, { network: { denyOut: [forbidden.Addr] } });
    assert.deepEqual(await get(box, other.Name, forbidden.Name), [other.Name, "refused"]);
    has((await box.getInfo()).network, { denyOut: [forbidden.Addr], allowOut: undefined, allowPublicTraffic: true });
  });

  it("refuses what it cannot enforce", async () => {
    const refused: [SDK.SandboxNetworkOpts, RegExp][] = [
      [{ egressProxy: { address: "proxy.example.com:1080" } }, /egressProxy/],
      [{ denyOut: ["example.com"] }, /denyOut takes addresses/],
      [{ allowOut: ["example.com"], denyOut: [other.Addr] }, /exception/],
      [{ allowOut: ["not a host"], denyOut }, /invalid network policy/],
      [{ rules: inject("x", "*.example.com") }, /wildcard/],
      [{ rules: inject("<hidden>") }, /real one/],
      [{ rules: inject("${e2b.secrets.key}") }, /secrets/],
      [{ rules: { "example.com": [{ transform: { body: "x" } as object }] } }, /not support the field .*body/],
      [{ httpsPorts: [70_000] }, /HTTPS ports/],
      [{ maskRequestHost: "a b" }, /not a host/],
    ];
    if (newest) refused.push([{ dnsServers: [other.Addr] }, /dnsServers/]);
    for (const [network, message] of refused) await fails(Sandbox.create({ network }), e2b.SandboxError, new RegExp(`^400: .*${message.source}`));
  });
});
