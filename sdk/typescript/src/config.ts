import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { AmberboxError } from "./errors.js";

const defaultUrl = "http://127.0.0.1:7340";

/** Fills in what is left out from the environment, and then from the CLI's config file. */
export function resolveConfig(url = process.env.AMBERBOX_URL, key = process.env.AMBERBOX_API_KEY): { url: string; key: string } {
  url = url?.trim();
  key = key?.trim();
  const saved = url && key ? {} : readSaved();
  url = normalize(url || saved.url);
  // The saved key goes only to the server that it was saved for.
  key ||= saved.api_key && normalize(saved.url) === url ? saved.api_key : "";
  if (!/^[!-~]*$/.test(key)) throw new AmberboxError("the API key has a space or another character that no key has");
  return { url, key };
}

function normalize(raw?: string): string {
  raw ||= defaultUrl;
  const url = URL.canParse(raw) ? new URL(raw) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search || url.hash) {
    throw new AmberboxError(`the server's URL must look like https://sandboxes.example.com or ${defaultUrl}`);
  }
  return url.origin + url.pathname.replace(/(\/v1)?\/*$/, "");
}

function configFolder(): string {
  if (process.platform === "win32") return process.env.APPDATA ?? homedir();
  if (process.platform === "darwin") return join(homedir(), "Library", "Application Support");
  return process.env.XDG_CONFIG_HOME || join(homedir(), ".config");
}

function readSaved(): { url?: string; api_key?: string } {
  const file = join(configFolder(), "amberbox", "config.json");
  try {
    const { url, api_key } = JSON.parse(new TextDecoder().decode(readFileSync(file))); // which drops a byte order mark
    return { url: url?.trim(), api_key: api_key?.trim() };
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === "ENOENT") return {};
    if (code) throw error;
  }
  // The parser's error is left out because it may quote the key.
  throw new AmberboxError(`${file} must be a JSON object with "url" and "api_key"; amberbox login --url URL writes it anew`);
}
