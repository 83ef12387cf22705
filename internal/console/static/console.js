// Forms and dialogs. A script sends each form, so a refusal loses nothing that was typed.

import { poll, update } from "./live.js";
import { keepToken, request } from "./server.js";

const fields = (form) => new URLSearchParams(new FormData(form));
const dismiss = () => document.querySelector(".toast[role=alert]")?.remove();

/** Runs a form's work, one at a time, and shows why it failed. */
async function attempt(form, work) {
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  dismiss();
  try {
    await work();
  } catch (error) {
    const toast = Object.assign(document.createElement("p"), { className: "toast", role: "alert", textContent: error.message });
    (form.closest("dialog") ?? document.body).append(toast);
  } finally {
    form.ariaBusy = null;
  }
}

function reveal(secret) {
  const dialog = document.getElementById("secret");
  const field = dialog.querySelector("input");
  field.value = secret;
  document.querySelector("dialog[open]").close();
  dialog.onclose = () => location.reload();
  dialog.showModal();
  field.select();
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  attempt(form, async () => {
    const { next, secret, token } = await request("POST", form.action, { body: fields(form) });
    if (token) keepToken(token);
    if (secret) return reveal(secret);
    if (next) location.assign(next);
    else location.reload();
    // The form stays busy until the page has gone, so a second click does nothing.
    await new Promise((resolve) => addEventListener("pagehide", resolve, { once: true }));
  });
});

document.addEventListener("change", ({ target }) => {
  if (target.type !== "file") return;
  attempt(target.form, async () => {
    const files = [...target.files];
    target.value = "";
    const shown = [...document.querySelectorAll(".entry a")].map((entry) => entry.textContent);
    for (const file of files) {
      if (shown.includes(file.name) && !confirm(`Replace ${file.name}?`)) continue;
      await request("PUT", `${target.form.action}?${new URLSearchParams({ path: target.dataset.folder + file.name })}`, { body: file });
    }
    location.reload();
  });
});

document.addEventListener("click", ({ target }) => {
  if (!target.closest(".toast")) dismiss();
  document.getElementById(target.closest("[data-opens]")?.dataset.opens)?.showModal();
  target.closest("[data-closes]")?.closest("dialog").close();
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("[type=search]");
  if (event.key === "Escape") dismiss();
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});

/** Asks what the form would make, once typing pauses. */
function forecast(form) {
  let latest;
  form.addEventListener("input", () => {
    clearTimeout(latest);
    const mine = (latest = setTimeout(async () => {
      const fresh = await request("POST", form.dataset.forecast, { body: fields(form), type: "document" }).catch(() => null);
      if (mine !== latest) return;
      document.getElementById("stale").hidden = fresh !== null;
      if (fresh) update(fresh);
    }, 150));
  });
}

const launch = document.querySelector("[data-forecast]");
if (launch) forecast(launch);
else if (document.querySelector("[data-live]")) poll();
