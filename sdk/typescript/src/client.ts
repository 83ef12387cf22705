import type { Agent } from "node:http";
import { Groups, Keys, Secrets } from "./account.js";
import { resolveConfig } from "./config.js";
import { Http } from "./http.js";
import { Images } from "./images.js";
import { list, type Filter, type Listing } from "./listing.js";
import { Sandboxes } from "./sandboxes.js";
import type * as api from "./schema.js";
import { Snapshots } from "./snapshots.js";

export interface ClientOptions {
  /** Default: AMBERBOX_URL, then the CLI's config file, then the local server. */
  url?: string;
  /** Default: AMBERBOX_API_KEY, then the CLI's config file. */
  api_key?: string;
  /** How long to wait for a server that restarts or limits its rate. Default a minute; with 0, nothing is tried twice. */
  retry_for_ms?: number;
  /** Makes the connections, for instance through a proxy or with a private CA. */
  agent?: Agent;
}

/** Calls one server with one key. No call has a time limit but that of its `signal`. */
export class Amberbox {
  readonly sandboxes: Sandboxes;
  readonly snapshots: Snapshots;
  readonly images: Images;
  readonly groups: Groups;
  readonly secrets: Secrets;
  readonly keys: Keys;
  readonly #http: Http;

  constructor({ url, api_key, retry_for_ms = 60_000, agent, ...unknown }: ClientOptions = {}) {
    // A misspelt option must not mean that another key or server is used.
    for (const name in unknown) throw new TypeError(`unknown option ${name}; there are url, api_key, retry_for_ms and agent`);
    const config = resolveConfig(url, api_key);
    const http = (this.#http = new Http(config.url, config.key, retry_for_ms, agent));
    this.sandboxes = new Sandboxes(http);
    this.snapshots = new Snapshots(http);
    this.images = new Images(http);
    this.groups = new Groups(http);
    this.secrets = new Secrets(http);
    this.keys = new Keys(http);
  }

  get url(): string {
    return this.#http.url;
  }

  /** Returns the key's account, with its plan, limits and balance. */
  account(): Promise<api.Account> {
    return this.#http.call("GET", "/account");
  }

  /** Lists metered seconds and cost by sandbox and day, newest first. */
  usage(filter?: Filter<"listUsage">): Listing<api.Usage> {
    return list(this.#http, "/usage", filter);
  }
}
