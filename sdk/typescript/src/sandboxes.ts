import { checkName, once, route, type Http, type OnceOptions } from "./http.js";
import { list, type Filter, type Listing } from "./listing.js";
import { Sandbox } from "./sandbox.js";
import type * as api from "./schema.js";

type SandboxFilter = Omit<Filter<"listSandboxes">, "metadata"> & { metadata?: Record<string, string> };

export class Sandboxes {
  constructor(private readonly http: Http) {}

  /** Returns once the sandbox takes commands. */
  async create(options: api.CreateSandbox & OnceOptions = {}): Promise<Sandbox> {
    return new Sandbox(this.http, await this.http.fetch(once("/sandboxes", options)));
  }

  /** Starts a sandbox from a snapshot's id or name. It inherits each restriction that is left out, and no credential. */
  async restore(snapshot: string, options?: Omit<api.CreateSandbox, "image" | "snapshot_id"> & OnceOptions): Promise<Sandbox> {
    return this.create({ ...options, snapshot_id: checkName(snapshot) });
  }

  /** Returns a sandbox by its id, without waking it. */
  async get(id: string): Promise<Sandbox> {
    return new Sandbox(this.http, await this.http.call("GET", route`/sandboxes/${id}`));
  }

  /** Lists sandboxes, newest first. */
  list({ metadata = {}, status, ...filter }: SandboxFilter = {}): Listing<Sandbox> {
    const query = { ...filter, status: status?.join(), metadata: Object.entries(metadata).map((pair) => pair.join("=")) };
    return list(this.http, "/sandboxes", query, (info: api.Sandbox) => new Sandbox(this.http, info));
  }
}
