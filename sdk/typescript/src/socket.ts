import type { Duplex } from "node:stream";
import { ConnectionFailedError } from "./errors.js";
import { watchConnection, type Http, type Request } from "./http.js";
import { connectionFailed, readRefusal } from "./refusal.js";
import { retrying } from "./retry.js";
import type * as api from "./schema.js";

const maxFrameBytes = 1 << 20;

/** A WebSocket whose binary frames are bytes, and whose text frames are controls. */
export interface Socket {
  /** Rejects once the connection has ended. */
  receive(): Promise<Buffer | api.Control>;
  send(message: Uint8Array | api.Control): Promise<void>;
  close(): void;
}

export async function connect(http: Http, request: Omit<Request, "method">): Promise<Socket> {
  // Loaded on first use, since most programs need none.
  const { WebSocket, createWebSocketStream } = await import("ws");
  const attempt = () =>
    new Promise<Socket>((resolve, reject) => {
      let wasSent = () => false;
      const ws = new WebSocket(http.target(request), {
        agent: http.agent,
        headers: http.headers(),
        maxPayload: maxFrameBytes,
        perMessageDeflate: false,
        finishRequest: (outgoing) => (wasSent = watchConnection(outgoing.end())),
      });
      ws.on("error", (error) => reject(connectionFailed(http.url, error, wasSent())));
      ws.on("unexpected-response", async (_, reply) => {
        reject(await readRefusal(reply));
        ws.terminate();
      });
      // In object mode it keeps frames apart, and text frames are strings.
      ws.on("open", () => resolve(wrap(http.url, createWebSocketStream(ws, { readableObjectMode: true, decodeStrings: false }))));
    });
  return retrying(http.retryForMs, { ...request, repeatable: true }, attempt);
}

function wrap(url: string, stream: Duplex): Socket {
  const frames: AsyncIterator<Buffer | string> = stream.on("error", () => {})[Symbol.asyncIterator]();
  const fail = (error: Error) => Promise.reject(connectionFailed(url, error, true));
  const write = (frame: Uint8Array | string) =>
    new Promise<void>((resolve, reject) => stream.write(frame, (error) => (error ? reject(error) : resolve()))).catch(fail);
  return {
    async receive() {
      const { done, value } = await frames.next().catch(fail);
      if (done) throw new ConnectionFailedError(`the connection to ${url} was cut`, true);
      return typeof value === "string" ? JSON.parse(value) : value;
    },
    async send(message) {
      if (!(message instanceof Uint8Array)) return write(JSON.stringify(message));
      for (let at = 0; at < message.length; at += maxFrameBytes) await write(message.subarray(at, at + maxFrameBytes));
    },
    close: () => void stream.destroy(),
  };
}
