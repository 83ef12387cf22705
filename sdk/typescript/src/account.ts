import { route, type Http } from "./http.js";
import { list, type Listing, type Paging } from "./listing.js";
import type * as api from "./schema.js";

/** Groups, each given by its id or name. */
export class Groups {
  constructor(private readonly http: Http) {}

  create(fields: api.GroupFields): Promise<api.Group> {
    return this.http.call("POST", "/groups", fields);
  }

  get(group: string): Promise<api.Group> {
    return this.http.call("GET", route`/groups/${group}`);
  }

  list(paging?: Paging): Listing<api.Group> {
    return list(this.http, "/groups", paging);
  }

  update(group: string, fields: api.GroupFields): Promise<api.Group> {
    return this.http.call("PATCH", route`/groups/${group}`, fields);
  }

  async delete(group: string): Promise<void> {
    await this.http.call("DELETE", route`/groups/${group}`);
  }
}

/** The credentials of a group, which the gateway adds to requests and no sandbox holds. */
export class Secrets {
  constructor(private readonly http: Http) {}

  /** Creates a secret, or replaces the one of that name. */
  put(group: string, fields: api.PutSecret): Promise<api.Secret> {
    return this.http.call("POST", route`/groups/${group}/secrets`, fields);
  }

  list(group: string, paging?: Paging): Listing<api.Secret> {
    return list(this.http, route`/groups/${group}/secrets`, paging);
  }

  async delete(group: string, name: string): Promise<void> {
    await this.http.call("DELETE", route`/groups/${group}/secrets/${name}`);
  }
}

/** The account's API keys. */
export class Keys {
  constructor(private readonly http: Http) {}

  /** Only this reply holds the key itself. */
  create(fields: api.CreateKey = {}): Promise<api.Key> {
    return this.http.call("POST", "/keys", fields);
  }

  list(paging?: Paging): Listing<api.Key> {
    return list(this.http, "/keys", paging);
  }

  async delete(id: string): Promise<void> {
    await this.http.call("DELETE", route`/keys/${id}`);
  }
}
