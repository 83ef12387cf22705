import { StringDecoder } from "node:string_decoder";
import { AmberboxError } from "./errors.js";
import { Events } from "./events.js";
import { route, type CallOptions, type Content, type Http } from "./http.js";
import type * as api from "./schema.js";

/** A line for `bash -c`, or the arguments of a program that runs without a shell. */
export type Command = string | string[];

export type CommandOptions = Omit<api.Exec, "command" | "argv" | "background" | "terminal"> & CallOptions;

/** A piece of a command's output. */
export interface Chunk {
  stream: api.Output["stream"];
  data: Uint8Array;
  /** The data as UTF-8. A character that is split comes with the chunk that completes it. */
  text: string;
}

export function commandFields(command?: Command): api.Exec {
  return typeof command === "string" ? { command } : { argv: command };
}

/** What a process and a terminal have in common. */
export abstract class Execution implements AsyncDisposable {
  /** How the command ended, without its output, once that has been read to its end. */
  result?: api.Execution;

  constructor(
    protected readonly http: Http,
    protected readonly sandboxPath: string,
    public id: string,
  ) {}

  protected get path(): string {
    return this.sandboxPath + route`/executions/${this.id}`;
  }

  /** Returns the command's state, with the output that the sandbox has kept. */
  get(): Promise<api.Execution> {
    return this.http.call("GET", this.path);
  }

  /** Signals the command's process group. KILL ends all that it started. */
  async kill(signal = "KILL"): Promise<void> {
    await this.http.call("POST", `${this.path}/signal`, { signal });
  }

  /** Stops reading. The command goes on. */
  abstract close(): void;

  async [Symbol.asyncDispose](): Promise<void> {
    this.close();
  }
}

/** A command whose output `for await` yields. If the connection breaks, it goes on where it stopped. */
export class Process extends Execution implements AsyncIterable<Chunk> {
  readonly #events: Events;
  readonly #offsets = { stdout: 0, stderr: 0 };
  readonly #decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  #gap = false;

  constructor(http: Http, sandboxPath: string, id: string, signal?: AbortSignal) {
    super(http, sandboxPath, id);
    const query = () => ({ encoding: "base64", stdout_offset: this.#offsets.stdout, stderr_offset: this.#offsets.stderr });
    this.#events = new Events(http, () => ({ method: "GET", path: this.path, query: query() }), signal);
  }

  /** Starts a command and is attached from its first byte. */
  static async spawn(http: Http, sandboxPath: string, fields: api.Exec, signal?: AbortSignal): Promise<Process> {
    const process = new Process(http, sandboxPath, "", signal);
    const json = { ...fields, encoding: "base64", stdin: Buffer.from(fields.stdin ?? "").toString("base64") };
    const reply = await process.#events.open({ method: "POST", path: `${sandboxPath}/exec`, json });
    process.id = reply.headers["amberbox-execution-id"] as string;
    return process;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Chunk> {
    for (let event; !this.result && (event = await this.#events.next()); ) {
      if (event.name === "output") yield this.#chunk(event.data as api.Output);
      if (event.name === "exit") {
        const result = event.data as api.Execution;
        this.result = { ...result, truncated: result.truncated || this.#gap };
        await this.#events.finish();
      }
    }
  }

  /** Waits for the command to end, and returns it with the output that the sandbox has kept. */
  async wait(): Promise<api.Execution> {
    for (const chunks = this[Symbol.asyncIterator](); !(await chunks.next()).done; );
    if (!this.result) throw new AmberboxError(`process ${this.id} was closed before it ended`);
    return this.result.status === "lost" ? this.result : this.get();
  }

  /** Writes to a command that was started with `open_stdin`, and then closes its stdin if `close` is set. */
  async write(body: Content, { close = false } = {}): Promise<void> {
    await this.http.fetch({ method: "POST", path: `${this.path}/stdin`, query: { close }, body, patient: true });
  }

  closeStdin(): Promise<void> {
    return this.write("", { close: true });
  }

  close(): void {
    this.#events.close();
  }

  #chunk({ stream, data: encoded, offset, next_offset }: api.Output): Chunk {
    this.#gap ||= offset > this.#offsets[stream];
    this.#offsets[stream] = next_offset;
    const data = Buffer.from(encoded, "base64");
    return { stream, data, text: this.#decoders[stream].write(data) };
  }
}
