// One user's way through the console. Each test goes on from the one before.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { after, afterEach, test } from "node:test";
import { api, launch, origin, sh, signIn, until } from "./browser.ts";

const markup = `<img src=x id=planted onerror="alert(1)">`;
const browser = await launch();
after(() => browser.close());
const { page, complaints } = await signIn(browser);

afterEach(async () => {
  assert.deepEqual(complaints.splice(0), []);
  assert.equal(await page.locator("#planted").count(), 0);
});

const button = (name) => page.getByRole("button", { name, exact: true });
const link = (name) => page.getByRole("link", { name, exact: true });
const sees = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const status = async () => (await api(`GET /sandboxes/${id}`)).status;

/** Does something that loads a page, and waits for that page's scripts. */
const loading = (action) => Promise.all([page.waitForEvent("load"), action]);

let id;

test("a new sandbox appears in the open list, and its charts move", async () => {
  await sees(".empty", "No sandboxes yet");
  ({ id } = await api("POST /sandboxes", {
    name: markup,
    env: { TOKEN: "first-value" },
    network_policy: { type: "allow_list", rules: ["kept.test"] },
    timeout_seconds: 5400,
  }));
  await link(markup).click();
  await sees("h1", markup);
  await sh(id, "head -c 3M /dev/urandom >blob; sync blob");
  await page.locator(".chart", { hasText: "CPU" }).getByText(/^\d+%$/).nth(1).waitFor();
  await sees(".chart strong", /^3\.\d MiB$/);
  assert.ok((await page.locator(".chart polyline").first().getAttribute("points")).trim().split(" ").length > 1);
  await sees(".events", "head -c 3M");
});

test("the terminal works by keyboard, and its shell outlives the page", async () => {
  await page.goto(`sandboxes/${id}/terminal`);
  await page.keyboard.press("Enter");
  await sees(".xterm-rows", "$");
  await page.keyboard.type(`N=$((6*7)); printf '\\e[38;2;1;200;3m<b id=planted>%s\\n' $N\n`);
  await sees(".xterm-rows", "<b id=planted>42");
  await page.keyboard.press("Control+]");
  assert.equal(await page.locator(":focus").textContent(), "Terminal");

  await page.reload();
  await button("Return to the shell").click();
  await sees("#terminal-note", "Connected");
  await page.keyboard.type("exit $N\n");
  await sees("#terminal-note", "ended with code 42");
});

test("files are listed, shown as text, uploaded and downloaded", async () => {
  const name = `${markup} #?&.html`;
  await api(`PUT /sandboxes/${id}/files`, { path: `site/${name}`, content: `${markup}\nabc\u202edef\n` });
  await page.goto(`sandboxes/${id}/files`);
  await loading(link("site").click());
  await loading(page.getByLabel("Upload").setInputFiles({ name: "up.txt", mimeType: "application/x-tar", buffer: Buffer.from("sent") }));
  assert.equal(await sh(id, "cat site/up.txt"), "sent");

  await link(name).click();
  assert.equal(await page.locator(".source").textContent(), `${markup}\nabc\ufffddef\n`);
  const [download] = await Promise.all([page.waitForEvent("download"), link("Download").click()]);
  assert.equal(await text(await download.createReadStream()), `${markup}\nabc\u202edef\n`);
});

test("one click allows a refused host, and one removes its rule", async () => {
  const rules = async () => (await api(`GET /sandboxes/${id}`)).network_policy.rules.map((rule) => rule.host);
  await sh(id, "! getent hosts wanted.test && ! getent hosts other.test");
  await page.goto(`sandboxes/${id}/network`);
  await sees("#log tr", /refused\s+wanted\.test/);
  await loading(button("Allow wanted.test").click());
  await sees("#refusals li", /wanted\.test.*Allowed now/s);
  assert.deepEqual(await rules(), ["kept.test", "wanted.test"]);
  await loading(button("Remove wanted.test").click());
  assert.deepEqual(await rules(), ["kept.test"]);
});

test("snapshots form a tree, with diffs", async () => {
  await api(`POST /sandboxes/${id}/snapshots?wait=true`, { name: "before" });
  await sh(id, "rm blob; echo more >>site/up.txt; touch '<b id=planted>'");
  await page.goto(`sandboxes/${id}/snapshots`);
  await page.getByLabel("Name").fill("after");
  await loading(button("Take snapshot").click());
  assert.deepEqual(await page.locator(".tree strong").allTextContents(), ["before", "after"]);
  await sees("#diff tr", /removed\s+\/home\/user\/blob/);
  await sees("#diff tr", /changed\s+\/home\/user\/site\/up.txt/);
  await sees("#diff tr", /added\s+\/home\/user\/<b id=planted>/);
});

test("the restore form shows what will be inherited, and the restore agrees", async () => {
  await loading(link("Restore").click());
  const row = "#forecast dl > div";
  await sees(row, /Network\s*kept\.test\s*inherited/);
  await sees(row, /Runtime limit\s*1 h 30 min, then terminate\s*inherited/);
  await sees(row, /Environment\s*None/);

  await page.getByLabel("Network").selectOption("allow_all");
  await sees("#forecast", "opens more of the network");
  await page.getByLabel("Network").selectOption("");
  await page.getByLabel("Add the snapshot's environment").check();
  await page.locator("[name=idle]").fill("7");
  await page.locator("[name=env]").fill("second-value");
  await button("Restore").click();
  await sees(".toast[role=alert]", "line 1 of the environment");

  await page.locator("[name=env]").fill("MORE=second-value");
  await sees(row, /Environment\s*MORE\s*TOKEN/);
  await sees(row, /^Idle timeout\s*7 min$/);
  assert.doesNotMatch(await page.content(), /first-value|second-value/);
  await loading(button("Restore").click());
  const restored = await api(`GET /sandboxes/${page.url().split("/").pop()}`);
  assert.deepEqual(
    [restored.network_policy.rules, restored.timeout_seconds, restored.idle_timeout_seconds, restored.env_keys],
    [[{ host: "kept.test" }], 5400, 420, ["MORE", "TOKEN"]],
  );

  await button("Delete").click();
  await loading(page.getByRole("dialog").getByRole("button", { name: "Delete" }).click());
  assert.match((await api(`GET /sandboxes/${restored.id}`)).status, /^delet/);
});

test("a page on the same site can change nothing", async (t) => {
  const neighbour = createServer((_, reply) => reply.setHeader("Content-Type", "text/html").end("<body>")).listen(0, "127.0.0.1");
  t.after(() => neighbour.close());
  await once(neighbour, "listening");
  await page.goto(`http://127.0.0.1:${neighbour.address().port}`);
  const base = `${origin}/console/sandboxes/${id}`;
  await page.evaluate(`fetch("${base}/delete", { method: "POST", mode: "no-cors", credentials: "include" }).catch(() => {})`);
  const opened = await page.evaluate(`new Promise((done) => Object.assign(new WebSocket("${base}/socket"), { onopen: () => done(true), onerror: () => done(false) }))`);
  assert.equal(opened, false);
  assert.equal(await status(), "running");
  complaints.length = 0;
});

test("every page fits a phone, and none wakes a sandbox", async () => {
  await page.goto(`sandboxes/${id}`);
  await button("Suspend").click();
  await until("it is suspended", async () => (await status()) === "suspended");
  await button("Resume").waitFor();
  await page.setViewportSize({ width: 360, height: 740 });
  const tabs = ["", "/terminal", "/files", "/network", "/snapshots"].map((tab) => `sandboxes/${id}${tab}`);
  for (const path of ["", ...tabs, "snapshots", "snapshots/after", "new", "new?snapshot=after", "usage", "keys"]) {
    assert.equal((await page.goto(path)).status(), 200, path);
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 360, path);
  }
  assert.equal(await status(), "suspended");
});

test("the dark scheme follows the system's", async () => {
  const brightness = async (colorScheme) => {
    await page.emulateMedia({ colorScheme });
    return Number((await page.evaluate("getComputedStyle(document.body).backgroundColor")).match(/\d+/)[0]);
  };
  assert.ok((await brightness("light")) > 200 && (await brightness("dark")) < 50);
});

test("a new key is shown once, signs in, and has only its own rights", async () => {
  await button("New key").click();
  await page.getByLabel("Name").fill("viewer");
  await page.getByLabel("Read-only").check();
  await button("Create key").click();
  const key = await page.getByRole("textbox", { name: "The new key" }).inputValue();
  await loading(button("Done").click());
  assert.ok(!(await page.content()).includes(key));

  await loading(button("Sign out").click());
  await page.getByLabel("API key").fill(key);
  await loading(page.keyboard.press("Enter"));
  await link(markup).click();
  await sees(".top", "read-only");
  assert.equal(await button("Resume").count(), 0);

  await api(`DELETE /keys/${(await api("GET /keys")).data[0].id}`);
  await page.waitForURL("sign-in");
});
