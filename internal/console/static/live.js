// Keeps the parts of a page that are marked data-live up to date.

import { request } from "./server.js";

const pollMilliseconds = 2000;

/** Takes the live parts from a newer copy of the page. */
export function update(fresh) {
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (!next || inUse(part)) continue;
    const focused = document.activeElement;
    patch(part, next);
    if (!focused.isConnected) document.getElementById(focused.id)?.focus({ preventScroll: true });
  }
}

// A sandbox must not be able to move another host's button under the user's hand.
function inUse(part) {
  const selection = getSelection();
  return part.querySelector("dialog[open], [aria-busy], li form:is(:hover, :focus-within)") ||
    (selection.type === "Range" && part.contains(selection.anchorNode));
}

// It replaces as little as it can, so that clicks and focus survive.
function patch(old, next) {
  if (old.isEqualNode(next)) return;
  if (!old.cloneNode().isEqualNode(next.cloneNode()) || old.childNodes.length !== next.childNodes.length) {
    old.replaceWith(next);
    return;
  }
  const children = [...next.childNodes];
  [...old.childNodes].forEach((child, i) => patch(child, children[i]));
}

/** Polls for as long as the page is open and in view. */
export async function poll() {
  const url = document.querySelector("meta[name=poll]")?.content ?? location.href;
  const stale = document.getElementById("stale");
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, pollMilliseconds));
    if (document.hidden) continue;
    try {
      update(await request("GET", url, { type: "document" }));
      stale.hidden = true;
    } catch {
      stale.hidden = false;
    }
  }
}
