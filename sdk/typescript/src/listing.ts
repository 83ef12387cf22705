import type { Http, Query } from "./http.js";
import type * as api from "./schema.js";

export interface Paging {
  /** How many items one request fetches. */
  page_size?: number;
}

/** The filters of the operation that lists something. */
export type Filter<Id extends keyof api.operations> = Paging &
  Omit<NonNullable<api.operations[Id]["parameters"]["query"]>, "limit" | "starting_after">;

interface Page<T> {
  data: T[];
  next_cursor: string | null;
  against?: string;
}

/** A list that fetches its pages as `for await` needs them. */
export class Listing<T> implements AsyncIterable<T> {
  constructor(readonly items: () => AsyncGenerator<T>) {}

  [Symbol.asyncIterator](): AsyncGenerator<T> {
    return this.items();
  }

  /** Reads the list to its end. */
  async toArray(): Promise<T[]> {
    const all = [];
    for await (const item of this) all.push(item);
    return all;
  }
}

/** Lists a route, and passes each item through `wrap`. */
export function list<T, Json = T>(
  http: Http,
  path: string,
  { page_size = 200, ...filter }: Paging = {},
  wrap = (item: Json) => item as unknown as T,
): Listing<T> {
  return new Listing(async function* () {
    for (const query: Query = { ...filter, limit: page_size }; ; ) {
      const page = await http.fetch<Page<Json>>({ method: "GET", path, query });
      yield* page.data.map(wrap);
      if (!page.next_cursor) return;
      query.starting_after = page.next_cursor;
      // A diff goes on by id, in case a newer snapshot is taken meanwhile.
      query.against = page.against;
    }
  });
}

/** Lists the changes of a sandbox or a snapshot. */
export function diff(http: Http, path: string, filter?: Filter<"diffSandbox">): Listing<api.Change> {
  return list(http, `${path}/diff`, { page_size: 10_000, ...filter });
}
