import { CommandError, NotFoundError } from "./errors.js";
import { Files } from "./files.js";
import { checkName, once, route, type CallOptions, type Http, type OnceOptions, type Request } from "./http.js";
import { diff, list, type Filter, type Listing, type Paging } from "./listing.js";
import { Ports } from "./ports.js";
import { commandFields, Process, type Command, type CommandOptions } from "./process.js";
import type * as api from "./schema.js";
import { Terminal } from "./terminal.js";

/** Lets `expires_at` be a Date. Null is never. */
export type WithExpiry<T> = Omit<T, "expires_at"> & { expires_at?: Date | string | null };

type StreamOptions = Omit<CommandOptions, "encoding">;
type TerminalOptions = Omit<StreamOptions, "stdin" | "open_stdin"> & api.TerminalSize & { command?: Command };

/** One sandbox. `await using` deletes it at the end of its scope. */
export class Sandbox implements AsyncDisposable {
  readonly id: string;
  readonly #http: Http;
  readonly #path: string;

  constructor(
    http: Http,
    /** The sandbox as the last call that returned it showed it. */
    public info: api.Sandbox,
  ) {
    this.id = info.id;
    this.#http = http;
    this.#path = route`/sandboxes/${info.id}`;
  }

  get files(): Files {
    return new Files(this.#http, `${this.#path}/files`);
  }

  get ports(): Ports {
    return new Ports(this.#http, `${this.#path}/ports`);
  }

  /** Runs a command to its end. An exit code other than 0 is an error only with `check`. */
  async exec(command: Command, { check, ...options }: CommandOptions & { check?: boolean } = {}): Promise<api.Execution> {
    const result = await this.#exec(command, options);
    if (check && result.exit_code !== 0) throw new CommandError(result);
    return result;
  }

  /** Starts a command and streams its output. It waits for a slow reader, so none is lost. */
  spawn(command: Command, { signal, ...fields }: StreamOptions = {}): Promise<Process> {
    return Process.spawn(this.#http, this.#path, { ...fields, ...commandFields(command) }, signal);
  }

  /** Starts a command with no time limit, which neither waits for a reader nor keeps the sandbox awake. */
  async background(command: Command, options: StreamOptions = {}): Promise<Process> {
    return this.process((await this.#exec(command, { ...options, background: true })).id, options);
  }

  /** Returns a command that was started earlier. Its output is read from the start. */
  process(id: string, { signal }: CallOptions = {}): Process {
    return new Process(this.#http, this.#path, id, signal);
  }

  /** Lists running and recent commands, without their output. */
  executions(paging?: Paging): Listing<api.Execution> {
    return list(this.#http, `${this.#path}/executions`, paging);
  }

  /** Starts a command on a terminal: by default, the user's login shell. */
  async terminal({ command, rows, cols, ...options }: TerminalOptions = {}): Promise<Terminal> {
    return this.attachTerminal((await this.#exec(command, { ...options, background: true, terminal: { rows, cols } })).id);
  }

  /** Returns to a terminal, and skips `offset` bytes of its output. */
  attachTerminal(id: string, { offset = 0 } = {}): Promise<Terminal> {
    return Terminal.attach(this.#http, this.#path, checkName(id), offset);
  }

  /** Captures the sandbox. Returns once the snapshot is available, or while it is pending if `wait` is false. */
  snapshot({ wait = true, ...options }: WithExpiry<api.CreateSnapshot> & OnceOptions & { wait?: boolean } = {}): Promise<api.Snapshot> {
    return this.#http.fetch({ ...once(`${this.#path}/snapshots`, options), query: { wait } });
  }

  /** Starts copies, processes included: all of them, or none. `await using` deletes them all. */
  async fork(options: api.Fork & OnceOptions = {}): Promise<Sandbox[] & AsyncDisposable> {
    const { data } = await this.#http.fetch<api.ListSandbox>(once(`${this.#path}/fork`, options));
    const copies = data.map((info) => new Sandbox(this.#http, info));
    const dispose = async () => void (await Promise.all(copies.map((copy) => copy[Symbol.asyncDispose]())));
    return Object.assign(copies, { [Symbol.asyncDispose]: dispose });
  }

  /** Returns to a snapshot's state. The id, URLs and settings stay. */
  rollback(snapshot: string, fields?: Omit<api.Rollback, "snapshot_id">): Promise<api.Sandbox> {
    return this.#change("POST", "/rollback", { ...fields, snapshot_id: snapshot });
  }

  /** Lists the paths that differ from `against`: by default, the last snapshot. */
  diff(filter?: Filter<"diffSandbox">): Listing<api.Change> {
    return diff(this.#http, this.#path, filter);
  }

  /** Updates `info`, and wakes nothing. */
  refresh(): Promise<api.Sandbox> {
    return this.#change("GET", "");
  }

  update(fields: api.UpdateSandbox): Promise<api.Sandbox> {
    return this.#change("PATCH", "", fields);
  }

  /** Moves the runtime limit of the present run. */
  extend(fields: api.ExtendSandbox): Promise<api.Sandbox> {
    return this.#change("POST", "/extend", fields);
  }

  /** Writes the sandbox to disk with its processes. */
  suspend(): Promise<api.Sandbox> {
    return this.#change("POST", "/suspend");
  }

  resume(): Promise<api.Sandbox> {
    return this.#change("POST", "/resume");
  }

  /** Ends the sandbox and removes its disk. Its snapshots stay. */
  delete(): Promise<api.Sandbox> {
    return this.#change("DELETE", "");
  }

  /** Lists the sandbox's log, newest first. */
  events(filter?: Filter<"listEvents">): Listing<api.Event> {
    return list(this.#http, `${this.#path}/events`, filter);
  }

  metrics(): Promise<api.Metrics> {
    return this.#http.call("GET", `${this.#path}/metrics`);
  }

  /** Returns the allow-list that the sandbox's traffic so far would need. */
  suggestPolicy(): Promise<api.NetworkPolicy> {
    return this.#http.call("GET", `${this.#path}/policy-suggestion`);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    try {
      this.info = await this.#http.fetch({ method: "DELETE", path: this.#path, repeatable: true, patient: true });
    } catch (error) {
      if (!(error instanceof NotFoundError)) throw error;
    }
  }

  #exec(command: Command | undefined, { signal, ...fields }: api.Exec & CallOptions): Promise<api.Execution> {
    return this.#http.fetch({ method: "POST", path: `${this.#path}/exec`, json: { ...fields, ...commandFields(command) }, signal });
  }

  async #change(method: Request["method"], suffix: string, json?: object): Promise<api.Sandbox> {
    return (this.info = await this.#http.call<api.Sandbox>(method, this.#path + suffix, json));
  }
}
