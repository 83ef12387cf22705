import { Duplex } from "node:stream";
import { route, type Http } from "./http.js";
import { list, type Listing, type Paging } from "./listing.js";
import type * as api from "./schema.js";
import { connect, type Socket } from "./socket.js";

/** The ports of one sandbox. */
export class Ports {
  constructor(
    private readonly http: Http,
    private readonly path: string,
  ) {}

  /** Gives a port an unguessable URL, or returns the one that it has. */
  expose(port: number): Promise<api.Port> {
    return this.http.call("POST", this.path, { port });
  }

  list(paging?: Paging): Listing<api.Port> {
    return list(this.http, this.path, paging);
  }

  /** Ends a port's URL, and the connections made through it. */
  async delete(port: number): Promise<void> {
    await this.http.call("DELETE", this.path + route`/${port}`);
  }

  /** Opens a TCP connection to a port, which need not have a URL. */
  async connect(port: number): Promise<Duplex> {
    return tunnel(await connect(this.http, { path: this.path + route`/${port}/tunnel` }));
  }
}

function tunnel(socket: Socket): Duplex {
  async function nextBytes(): Promise<Buffer | null> {
    for (;;) {
      const message = await socket.receive();
      if (message instanceof Uint8Array) return message;
      if (message.type === "eof") return null;
    }
  }
  return new Duplex({
    read() {
      nextBytes().then(
        (bytes) => this.push(bytes),
        (error) => this.destroy(error),
      );
    },
    write: (bytes, _, done) => void socket.send(bytes).then(() => done(), done),
    final: (done) => void socket.send({ type: "eof" }).then(() => done(), done),
    async destroy(error, done) {
      // After an eof each way, the server hangs up when it has delivered everything.
      if (this.readableEnded && this.writableFinished) await nextBytes().catch(() => {});
      socket.close();
      done(error);
    },
  });
}
