// Joins xterm.js to a sandbox's terminal. It connects only when asked to, since that wakes the sandbox.

import { token } from "./server.js";
import { FitAddon } from "./vendor/addon-fit.mjs";
import { Terminal } from "./vendor/xterm.mjs";

const screen = document.getElementById("screen");
const button = document.getElementById("connect");
const note = document.getElementById("terminal-note");
const address = screen.dataset.socket;
const chunkBytes = 64 << 10;
const maxUnparsedBytes = 16 << 20;

const terminal = new Terminal({
  fontFamily: getComputedStyle(screen).getPropertyValue("--mono"),
  fontSize: 13,
  lineHeight: 1.2,
  minimumContrastRatio: 4.5,
  scrollback: 5000,
  theme: { background: "#161411", foreground: "#efebe3", cursor: "#f5a623", selectionBackground: "#f5a62355" },
  linkHandler: { activate() {} }, // A guest's links stay text.
});
const fit = new FitAddon();
terminal.loadAddon(fit);
terminal.open(screen);
new ResizeObserver(() => fit.fit()).observe(screen);

let socket;
let resized = false;

// The shell outlives the page, and the tab remembers it.
function offer(message) {
  button.textContent = sessionStorage.getItem(address) ? "Return to the shell" : "Start a shell";
  button.hidden = button.disabled = false;
  note.textContent = message;
  button.focus();
}

function connect() {
  const id = sessionStorage.getItem(address);
  const query = new URLSearchParams({ rows: terminal.rows, cols: terminal.cols, ...(id && { execution_id: id }) });
  let farewell = id ? "That shell cannot be reached." : "No shell could be started.";
  let unparsed = 0;
  button.disabled = true;
  sessionStorage.removeItem(address);
  terminal.reset();
  socket = new WebSocket(`${location.origin.replace("http", "ws")}${address}?${query}`, token());
  socket.binaryType = "arraybuffer";
  socket.onclose = () => offer(farewell);
  socket.onmessage = ({ data }) => {
    if (typeof data !== "string") {
      // A browser cannot slow a socket down, so a flood is skipped rather than stored.
      if (unparsed > maxUnparsedBytes) {
        note.textContent = "Some output came too fast, and was skipped.";
        return;
      }
      unparsed += data.byteLength;
      terminal.write(new Uint8Array(data), () => (unparsed -= data.byteLength));
      return;
    }
    const control = JSON.parse(data);
    if (control.type === "ready") {
      sessionStorage.setItem(address, control.execution.id);
      farewell = "The connection has ended.";
      button.hidden = true;
      note.textContent = "Connected. Ctrl-] moves the focus out of the terminal.";
      terminal.focus();
    } else if (control.type === "exit" || control.type === "error") {
      sessionStorage.removeItem(address);
      farewell = control.error?.message ?? `The shell ended with code ${control.execution.exit_code}.`;
    }
  };
}

// Any frame wakes a sandbox, so only keys are sent to one that sleeps.
const awake = () => document.getElementById("heading").dataset.status === "running";

function send(bytes) {
  if (socket?.readyState !== WebSocket.OPEN) return;
  if (resized) socket.send(JSON.stringify({ type: "resize", rows: terminal.rows, cols: terminal.cols }));
  resized = false;
  for (let at = 0; at < bytes.length; at += chunkBytes) socket.send(bytes.subarray(at, at + chunkBytes));
}

terminal.onResize(() => {
  resized = true;
  if (awake()) send([]);
});
terminal.onData((text) => {
  const isFocusReport = text === "\x1b[I" || text === "\x1b[O";
  if (awake() || !isFocusReport) send(new TextEncoder().encode(text));
});
terminal.onBinary((text) => send(Uint8Array.from(text, (c) => c.charCodeAt(0))));
terminal.attachCustomKeyEventHandler((event) => {
  if (!event.ctrlKey || event.key !== "]") return socket?.readyState === WebSocket.OPEN;
  document.querySelector(".sub [aria-current]").focus();
  return false;
});

button.addEventListener("click", connect);
offer(note.textContent);
