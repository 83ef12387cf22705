import { media, route, type CallOptions, type Http } from "./http.js";
import { diff, list, type Filter, type Listing } from "./listing.js";
import { readLocal, saveLocal } from "./local.js";
import type { WithExpiry } from "./sandbox.js";
import type * as api from "./schema.js";

type ImportOptions = Omit<Filter<"importSnapshot">, "processes" | "page_size"> & CallOptions & { processes?: boolean };

/** Snapshots, each given by its id or by a name, which means the newest of that name. */
export class Snapshots {
  constructor(private readonly http: Http) {}

  get(snapshot: string): Promise<api.Snapshot> {
    return this.http.call("GET", route`/snapshots/${snapshot}`);
  }

  list({ status, ...filter }: Filter<"listSnapshots"> = {}): Listing<api.Snapshot> {
    const query = { ...filter, status: status?.join() };
    return list(this.http, "/snapshots", query);
  }

  /** Renames a snapshot or moves its expiry. */
  update(snapshot: string, fields: WithExpiry<api.UpdateSnapshot>): Promise<api.Snapshot> {
    return this.http.call("PATCH", route`/snapshots/${snapshot}`, fields);
  }

  /** Sandboxes that were made from it are untouched. */
  delete(snapshot: string): Promise<api.Snapshot> {
    return this.http.call("DELETE", route`/snapshots/${snapshot}`);
  }

  /** Lists the paths that differ from `against`: by default, the snapshot's parent. */
  diff(snapshot: string, filter?: Filter<"diffSnapshot">): Listing<api.Change> {
    return diff(this.http, route`/snapshots/${snapshot}`, filter);
  }

  /** Streams a snapshot to an archive that only the user can read. */
  async export(snapshot: string, localFile: string, { signal }: CallOptions = {}): Promise<void> {
    const archive = await this.http.download({ method: "GET", path: route`/snapshots/${snapshot}/export`, accept: media.raw, signal });
    await saveLocal(archive, localFile, 0o600);
  }

  /** Makes a snapshot of an exported archive. */
  import(localFile: string, { signal, ...query }: ImportOptions = {}): Promise<api.Snapshot> {
    return this.http.fetch({ method: "POST", path: "/snapshots/import", query, body: readLocal(localFile), signal });
  }
}
