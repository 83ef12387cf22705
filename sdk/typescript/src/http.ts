import { randomUUID } from "node:crypto";
import http, { type Agent, type ClientRequest, type IncomingMessage } from "node:http";
import https from "node:https";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { connectionFailed, readRefusal } from "./refusal.js";
import { retrying, type RetryRule } from "./retry.js";

export const media = {
  json: "application/json",
  raw: "application/octet-stream",
  tar: "application/x-tar",
  events: "text/event-stream",
};

/** Text, bytes, or a stream of them, such as a Node or web stream. */
export type Content = string | Uint8Array | AsyncIterable<Uint8Array | string>;

export interface CallOptions {
  /** Ends the call. What the server has begun, such as a command, goes on. */
  signal?: AbortSignal;
}

export interface OnceOptions extends CallOptions {
  /** Replaces the random key, so that another process can repeat the call and get the same result. */
  idempotency_key?: string;
}

export type Query = Record<string, string | number | boolean | string[] | undefined>;

/** One call of the API, with at most one of `json` and `body`. */
export interface Request extends RetryRule {
  method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  path: string;
  query?: Query;
  accept?: string;
  json?: object;
  body?: Content;
  contentType?: string;
  idempotencyKey?: string;
}

/** Fills a path with escaped ids or names. */
export function route(parts: TemplateStringsArray, ...names: (string | number)[]): string {
  return String.raw(parts, ...names.map((name) => encodeURIComponent(checkName(name))));
}

/** Refuses what would select another resource than the caller meant. */
export function checkName<T extends string | number>(name: T): T {
  if (!name || name === "." || name === "..") throw new TypeError(`${JSON.stringify(name)} is not an id or a name`);
  return name;
}

/** Returns a POST that takes effect once, however often it is sent. */
export function once(path: string, { signal, idempotency_key, ...json }: OnceOptions): Request {
  return { method: "POST", path, json, signal, repeatable: true, idempotencyKey: idempotency_key || randomUUID() };
}

/** JSON would turn these into null, which means "never" or "the default". */
function refuseInvalid(this: Record<string, unknown>, key: string, value: unknown): unknown {
  const given = this[key];
  if ((typeof given === "number" || given instanceof Date) && !Number.isFinite(+given)) throw new TypeError(`${key} is ${given}`);
  return value;
}

function isStream(body?: Content): body is AsyncIterable<Uint8Array | string> {
  return typeof body === "object" && Symbol.asyncIterator in body;
}

/** Sends requests. It is built on node:http because fetch gives up on a reply after five minutes. */
export class Http {
  readonly #key: string;
  readonly #module: typeof http | typeof https;
  readonly agent: Agent;

  constructor(
    readonly url: string,
    key: string,
    readonly retryForMs: number,
    agent?: Agent,
  ) {
    this.#key = key;
    this.#module = url.startsWith("https:") ? https : http;
    // An agent's timeout closes only the connections that no request is using.
    this.agent = agent ?? new this.#module.Agent({ keepAlive: true, keepAliveMsecs: 30_000, timeout: 60_000 });
  }

  /** Calls a route with a JSON body or none. */
  call<T>(method: Request["method"], path: string, json?: object): Promise<T> {
    return this.fetch({ method, path, json });
  }

  /** Returns the JSON of a reply. */
  fetch<T>(request: Request): Promise<T> {
    return this.#retrying(request, async () => {
      const body = await text(this.chunks(await this.#send(request), request.signal));
      return body ? JSON.parse(body) : undefined;
    });
  }

  /** Returns a reply whose body the caller must read or destroy. */
  open(request: Request): Promise<IncomingMessage> {
    return this.#retrying(request, () => this.#send(request));
  }

  /** Returns a reply's body as a stream, which fails if the transfer is cut short. */
  async download(request: Request): Promise<Readable> {
    const reply = await this.open(request);
    return Readable.from(this.chunks(reply, request.signal), { objectMode: false }).on("close", () => reply.destroy());
  }

  async *chunks(reply: IncomingMessage, signal?: AbortSignal): AsyncGenerator<Buffer> {
    try {
      yield* reply;
    } catch (error) {
      signal?.throwIfAborted();
      throw connectionFailed(this.url, error as Error, true);
    }
  }

  target({ path, query = {} }: Pick<Request, "path" | "query">): string {
    const params = new URLSearchParams();
    for (const [name, values] of Object.entries(query)) {
      for (const value of [values ?? []].flat()) params.append(name, String(value));
    }
    return `${this.url}/v1${path}${params.size ? `?${params}` : ""}`;
  }

  headers(): Record<string, string> {
    return { "User-Agent": "amberbox-typescript", ...(this.#key && { Authorization: `Bearer ${this.#key}` }) };
  }

  #retrying<T>(request: Request, attempt: () => Promise<T>): Promise<T> {
    const repeatable = request.repeatable || request.method === "GET";
    // A stream can be read only once.
    return retrying(isStream(request.body) ? 0 : this.retryForMs, { ...request, repeatable }, attempt);
  }

  async #send(request: Request): Promise<IncomingMessage> {
    const { method, signal, json, idempotencyKey } = request;
    const body = json ? JSON.stringify(json, refuseInvalid) : request.body;
    const headers = this.headers();
    headers.Accept = request.accept ?? media.json;
    if (body !== undefined) headers["Content-Type"] = json ? media.json : (request.contentType ?? media.raw);
    if (idempotencyKey) headers["Idempotency-Key"] = idempotencyKey;

    const outgoing = this.#module.request(this.target(request), { method, headers, agent: this.agent });
    if (signal) endOn(signal, outgoing);
    const source = isStream(body) ? Readable.from(body, { objectMode: false }) : undefined;
    try {
      const reply = await new Promise<IncomingMessage>((resolve, reject) => {
        const wasSent = watchConnection(outgoing);
        outgoing.on("response", resolve).on("error", (error) => reject(connectionFailed(this.url, error, wasSent())));
        if (source) source.on("error", reject).pipe(outgoing);
        else outgoing.end(body);
      });
      if (reply.statusCode! >= 300) throw await readRefusal(reply);
      return reply;
    } catch (error) {
      // The server must not take what has arrived for the whole body.
      if (!outgoing.writableFinished) outgoing.destroy();
      source?.destroy();
      throw error;
    }
  }
}

/** Node's own `signal` option crashes the program if it fires when a reply has arrived but is not yet read. */
function endOn(signal: AbortSignal, request: ClientRequest): void {
  let current: ClientRequest | IncomingMessage = request;
  const end = () => void current.destroy();
  signal.addEventListener("abort", end);
  request.on("response", (reply) => (current = reply)).on("close", () => signal.removeEventListener("abort", end));
}

/** Returns a function that tells whether a request has had a connection to be sent on. */
export function watchConnection(request: ClientRequest): () => boolean {
  let connected = false;
  request.once("socket", (socket) => {
    connected = !socket.connecting;
    if (!connected) socket.once("encrypted" in socket ? "secureConnect" : "connect", () => (connected = true));
  });
  return () => connected;
}
