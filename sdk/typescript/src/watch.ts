import { Events } from "./events.js";
import type { Http, Request } from "./http.js";
import type * as api from "./schema.js";

/** The changes that `for await` yields. An overflow event stands wherever some may have been missed. */
export class Watch implements AsyncIterable<api.FileEvent>, AsyncDisposable {
  private constructor(private readonly events: Events) {}

  /** Returns once changes are being reported. */
  static async open(http: Http, request: Request): Promise<Watch> {
    const events = new Events(http, () => request, request.signal);
    await events.next();
    return new Watch(events);
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<api.FileEvent> {
    for (let event; (event = await this.events.next()); ) {
      const change = event.data as api.FileEvent;
      yield change.type === "ready" ? { ...change, type: "overflow" } : change;
    }
  }

  close(): void {
    this.events.close();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.close();
  }
}
