import { setTimeout as sleep } from "node:timers/promises";
import { ApiError, ConnectionFailedError } from "./errors.js";

const firstPauseMs = 25;
const longestPauseMs = 1000;

/** Paces attempts, for up to `limitMs` from the first failure. */
export class Backoff {
  #deadline?: number;
  #pauseMs = 0;

  constructor(readonly limitMs: number) {}

  /** Starts afresh, after a success. */
  reset(): void {
    this.#deadline = undefined;
    this.#pauseMs = 0;
  }

  /** Pauses, or throws `error` if there is no time for another attempt. */
  async pause(error: unknown, signal?: AbortSignal, atLeastMs = 0): Promise<void> {
    this.#deadline ??= performance.now() + this.limitMs;
    this.#pauseMs = Math.min(Math.max(2 * this.#pauseMs, firstPauseMs), longestPauseMs);
    const pauseMs = Math.max(this.#pauseMs, atLeastMs);
    if (performance.now() + pauseMs > this.#deadline) throw error;
    await sleep(pauseMs, undefined, { signal }).catch(() => signal?.throwIfAborted());
  }
}

export interface RetryRule {
  /** The server may receive the request twice. */
  repeatable?: boolean;
  /** The server was there before, so wait for it. One that was never there is reported at once. */
  patient?: boolean;
  signal?: AbortSignal;
}

/** Calls `attempt` again for as long as that is both safe and useful. */
export async function retrying<T>(limitMs: number, { repeatable, patient, signal }: RetryRule, attempt: () => Promise<T>): Promise<T> {
  for (const backoff = new Backoff(limitMs); ; ) {
    signal?.throwIfAborted();
    try {
      return await attempt();
    } catch (error) {
      signal?.throwIfAborted();
      let again, atLeastMs;
      if (error instanceof ConnectionFailedError) {
        again = error.sent ? repeatable : patient;
        patient = true;
      } else if (error instanceof ApiError) {
        // A 502 may be a proxy's answer for a server that is restarting behind it.
        const away = error.status === 503 || (error.status === 502 && repeatable);
        again = error.type === "rate_limited" || (away && patient);
        atLeastMs = error.retryAfterSeconds * 1000;
      }
      if (!again) throw error;
      await backoff.pause(error, signal, atLeastMs);
    }
  }
}
