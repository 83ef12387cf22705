import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

export const env = process.env as Record<string, string>;

export const stdio = (command: string, args: string[], key: string) =>
  new StdioClientTransport({ command, args, env: { PATH: env.PATH, AMBERBOX_URL: env.AMBERBOX_URL, AMBERBOX_API_KEY: key } });

export const http = (url: string, headers: Record<string, string>) => new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } });

// Each takes the operator's settings, which have the same names as flags and in the URL.
export const transports = {
  stdio: (settings: string[][], key = env.AMBERBOX_API_KEY) =>
    stdio("amberbox", ["mcp", ...settings.map(([name, value]) => `--${name}=${value}`)], key),
  http: (settings: string[][], key = env.AMBERBOX_API_KEY) =>
    http(`${env.AMBERBOX_URL}/v1/mcp?${new URLSearchParams(settings)}`, { Authorization: `Bearer ${key}` }),
};

export const idIn = (text: string, prefix: string) => text.match(new RegExp(`${prefix}_\\w+`))![0];

export async function connect(t, transport) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(transport);
  t.after(() => client.close());
  const answer = async (name: string, args, fails: boolean): Promise<string> => {
    const result = await client.callTool({ name, arguments: args });
    const [{ text }] = result.content as { text: string }[];
    assert.equal(Boolean(result.isError), fails, `${name}: ${text}`);
    assert.ok(Buffer.byteLength(text) < 17 << 10, `${name} gave ${text.length} characters`);
    return text;
  };
  const call = (name: string, args = {}) => answer(name, args, false);
  return {
    client,
    call,
    refuses: async (name: string, args, why: RegExp) => assert.match(await answer(name, args, true), why),
    create: async (args = {}) => idIn(await call("create_sandbox", args), "sbx"),
    sh: (sandbox: string, command: string, more = {}) => call("run_command", { sandbox, command, ...more }),
  };
}

// api is the operator's own way in.
export async function api(method: string, path: string, body?: object) {
  const headers = { Authorization: `Bearer ${env.AMBERBOX_API_KEY}` };
  const reply = await fetch(`${env.AMBERBOX_URL}/v1${path}`, { method, headers, body: JSON.stringify(body) });
  assert.ok(reply.ok, await reply.clone().text());
  return reply.json();
}
