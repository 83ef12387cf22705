import type { IncomingMessage } from "node:http";
import { ConnectionFailedError } from "./errors.js";
import { media, type Http, type Request } from "./http.js";
import { refusal } from "./refusal.js";
import { Backoff } from "./retry.js";

export interface ServerEvent {
  name: string;
  data: unknown;
}

/** Yields the events of a reply, and throws the one named error. A keep-alive has no name. */
async function* parse(chunks: AsyncIterable<Buffer>): AsyncGenerator<ServerEvent> {
  const decoder = new TextDecoder();
  let rest = "";
  for await (const chunk of chunks) {
    const blocks = (rest + decoder.decode(chunk, { stream: true })).split("\n\n");
    rest = blocks.pop()!;
    for (const block of blocks) {
      const [, name = "", json = "null"] = /^event: (\w+)\ndata: (.*)$/s.exec(block) ?? [];
      const data = JSON.parse(json);
      if (name === "error") throw refusal(data.error);
      yield { name, data };
    }
  }
}

/** A stream of server-sent events. If it has a way to `resume`, it outlasts a broken connection. */
export class Events {
  readonly #http: Http;
  readonly #resume?: () => Request;
  readonly #backoff: Backoff;
  readonly #closing = new AbortController();
  #signal = this.#closing.signal;
  #events?: AsyncGenerator<ServerEvent>;
  #wasOpen = false;

  constructor(http: Http, resume?: () => Request, signal?: AbortSignal) {
    this.#http = http;
    this.#resume = resume;
    this.#backoff = new Backoff(resume ? http.retryForMs : 0);
    if (signal) this.#signal = AbortSignal.any([signal, this.#signal]);
  }

  async open(request: Request): Promise<IncomingMessage> {
    const reply = await this.#http.open({ ...request, accept: media.events, signal: this.#signal, patient: this.#wasOpen });
    this.#events = parse(this.#http.chunks(reply, this.#signal));
    this.#wasOpen = true;
    return reply;
  }

  /** Returns the next event, or nothing once the stream is closed. */
  async next(): Promise<ServerEvent | undefined> {
    try {
      for (;;) {
        this.#signal.throwIfAborted();
        if (!this.#events) await this.open(this.#resume!());
        const event = await this.#read();
        if (event?.name) return event;
      }
    } catch (error) {
      if (!this.#closing.signal.aborted) throw error;
    }
  }

  /** Reads past the last event, which lets the connection be used again. */
  async finish(): Promise<void> {
    await this.#events?.next().catch(() => {});
  }

  close(): void {
    this.#closing.abort();
  }

  async #read(): Promise<ServerEvent | undefined> {
    try {
      const { done, value } = await this.#events!.next();
      if (done) throw new ConnectionFailedError(`${this.#http.url} ended a stream early`, true);
      this.#backoff.reset();
      return value;
    } catch (error) {
      this.#events = undefined;
      if (!(error instanceof ConnectionFailedError)) throw error;
      await this.#backoff.pause(error, this.#signal);
    }
  }
}
