import { StringDecoder } from "node:string_decoder";
import { AmberboxError, ConnectionFailedError } from "./errors.js";
import type { Http } from "./http.js";
import { Execution, type Chunk } from "./process.js";
import { refusal } from "./refusal.js";
import { Backoff } from "./retry.js";
import type * as api from "./schema.js";
import { connect, type Socket } from "./socket.js";

/** A command on a terminal, whose screen `for await` yields. It reconnects by itself. */
export class Terminal extends Execution implements AsyncIterable<Chunk> {
  /** How many bytes of output have been read or skipped. */
  offset = 0;
  readonly #decoder = new StringDecoder();
  readonly #closing = new AbortController();
  readonly #backoff = new Backoff(this.http.retryForMs);
  #socket?: Promise<Socket>;
  #size: api.TerminalSize = {};

  static async attach(http: Http, sandboxPath: string, id: string, offset: number): Promise<Terminal> {
    const terminal = new Terminal(http, sandboxPath, id);
    terminal.offset = offset;
    await terminal.#connect(false);
    return terminal;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Chunk> {
    try {
      while (!this.result) {
        const message = await this.#use((socket) => socket.receive());
        if (message instanceof Uint8Array) {
          this.offset += message.length;
          yield { stream: "stdout", data: message, text: this.#decoder.write(message) };
        } else if (message.type === "offset") this.offset = message.offset ?? 0;
        else if (message.type === "exit") this.result = message.execution;
        else if (message.error) throw refusal(message.error);
      }
    } catch (error) {
      if (!this.#closing.signal.aborted) throw error;
    }
    this.close();
  }

  /** Types keys, which wakes the sandbox. Only keys that are in flight when a connection breaks can be lost. */
  write(keys: string | Uint8Array): Promise<void> {
    return this.#use((socket) => socket.send(Buffer.from(keys)));
  }

  resize({ rows, cols }: api.TerminalSize): Promise<void> {
    this.#size = { rows, cols };
    return this.#use((socket) => socket.send({ type: "resize", rows, cols }));
  }

  close(): void {
    this.#closing.abort(new AmberboxError(`terminal ${this.id} is closed`));
    this.#drop();
  }

  #connect(patient: boolean): Promise<Socket> {
    const query = { execution_id: this.id, offset: this.offset, ...this.#size };
    return (this.#socket ??= connect(this.http, { path: `${this.sandboxPath}/terminal`, query, patient, signal: this.#closing.signal }));
  }

  #drop(): void {
    this.#socket?.then((socket) => socket.close()).catch(() => {});
    this.#socket = undefined;
  }

  /** Calls `action` until it meets a connection that works. */
  async #use<T>(action: (socket: Socket) => Promise<T>): Promise<T> {
    for (;;) {
      const connection = this.#connect(true);
      try {
        const result = await action(await connection);
        this.#backoff.reset();
        return result;
      } catch (error) {
        // A reader and a writer may both find it broken.
        if (this.#socket === connection) this.#drop();
        if (!(error instanceof ConnectionFailedError && error.sent)) throw error;
        await this.#backoff.pause(error, this.#closing.signal);
      }
    }
  }
}
