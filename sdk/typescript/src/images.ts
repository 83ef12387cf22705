import { Events } from "./events.js";
import { media, route, type CallOptions, type Http } from "./http.js";
import { list, type Listing, type Paging } from "./listing.js";
import { readLocal } from "./local.js";
import type * as api from "./schema.js";

type PullOptions = Omit<api.PullImage, "reference"> & CallOptions & { onProgress?: (progress: api.Progress) => void };

/** Images, each given by its id or name. */
export class Images {
  constructor(private readonly http: Http) {}

  /** Has the server fetch an image from a registry. */
  async pull(reference: string, { onProgress, signal, ...fields }: PullOptions = {}): Promise<api.Image> {
    const events = new Events(this.http, undefined, signal);
    try {
      await events.open({ method: "POST", path: "/images", json: { ...fields, reference } });
      for (;;) {
        const event = await events.next();
        if (event?.name === "progress") onProgress?.(event.data as api.Progress);
        if (event?.name === "image") return event.data as api.Image;
      }
    } finally {
      events.close();
    }
  }

  /** Stores the image in a docker or OCI archive. */
  load(localFile: string, name: string, { signal }: CallOptions = {}): Promise<api.Image> {
    return this.http.fetch({ method: "PUT", path: "/images", query: { name }, body: readLocal(localFile), contentType: media.tar, signal });
  }

  get(image: string): Promise<api.Image> {
    return this.http.call("GET", route`/images/${image}`);
  }

  list(paging?: Paging): Listing<api.Image> {
    return list(this.http, "/images", paging);
  }

  async delete(image: string): Promise<void> {
    await this.http.call("DELETE", route`/images/${image}`);
  }
}
