// A browser and an API client for the server in AMBERBOX_URL.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { setTimeout } from "node:timers/promises";
import { chromium, type Browser, type BrowserContextOptions } from "playwright-core";

export const origin = process.env.AMBERBOX_URL!;

export const launch = () =>
  chromium.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic"],
  });

export async function api(route: string, body?: object) {
  const [method, path] = route.split(" ");
  const headers = { Authorization: `Bearer ${process.env.AMBERBOX_API_KEY}` };
  const reply = await fetch(`${origin}/v1${path}`, { method, headers, body: JSON.stringify(body) });
  const json = await reply.json();
  assert.ok(reply.ok, json.error?.message);
  return json;
}

export async function sh(id: string, command: string) {
  const { exit_code, stdout, stderr } = await api(`POST /sandboxes/${id}/exec`, { command });
  assert.equal(exit_code, 0, stderr);
  return stdout;
}

export async function until(what: string, condition: () => Promise<boolean>) {
  for (const deadline = Date.now() + 60_000; !(await condition()); await setTimeout(50)) {
    assert.ok(Date.now() < deadline, `gave up waiting until ${what}`);
  }
}

/** Opens the link of `amberbox console`. Script errors and breaches of the CSP gather in complaints. */
export async function signIn(browser: Browser, options: BrowserContextOptions = {}) {
  const page = await browser.newPage({ baseURL: `${origin}/console/`, ...options });
  page.setDefaultTimeout(60_000);
  const complaints: string[] = [];
  page.on("pageerror", (error) => complaints.push(error.message));
  page.on("console", (message) => {
    if (message.type() === "error" && !message.text().startsWith("Failed to load resource")) complaints.push(message.text());
  });
  await page.goto(execFileSync("bin/amberbox", ["console", "--no-open"], { encoding: "utf8" }).trim(), { waitUntil: "commit" });
  await page.waitForURL(`${origin}/console/`);
  return { page, complaints };
}
