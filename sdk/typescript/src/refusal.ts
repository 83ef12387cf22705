import type { IncomingMessage } from "node:http";
import { json } from "node:stream/consumers";
import * as errors from "./errors.js";
import type * as api from "./schema.js";

const classes: Record<string, typeof errors.ApiError> = {
  invalid_request: errors.InvalidRequestError,
  unauthorized: errors.UnauthorizedError,
  insufficient_credit: errors.NoCreditError,
  forbidden: errors.ForbiddenError,
  not_found: errors.NotFoundError,
  invalid_state: errors.ConflictError,
  conflict: errors.ConflictError,
  snapshot_expired: errors.ConflictError,
  snapshot_failed: errors.ConflictError,
  idempotency_conflict: errors.ConflictError,
  too_large: errors.LimitError,
  rate_limited: errors.LimitError,
  limit_exceeded: errors.LimitError,
  internal_error: errors.ServerError,
  runtime_error: errors.ServerError,
  no_capacity: errors.ServerError,
  disk_full: errors.ServerError,
};

/** Returns the error of the class that suits what the server said. */
export function refusal({ type, message }: api.Error, status?: number, retryAfterSeconds?: number): errors.ApiError {
  return new (classes[type] ?? errors.ApiError)(message, type, status, retryAfterSeconds);
}

/** Consumes the reply to a request that failed. */
export async function readRefusal(reply: IncomingMessage): Promise<errors.ApiError> {
  const body = (await json(reply).catch(() => undefined)) as Partial<api.ErrorBody> | undefined;
  const foreign = { type: "", message: `the server answered ${reply.statusCode}, and not as an Amberbox server does` };
  return refusal(body?.error?.message ? body.error : foreign, reply.statusCode, Number(reply.headers["retry-after"]) || 0);
}

/** Describes an error of a connection. */
export function connectionFailed(url: string, cause: NodeJS.ErrnoException, sent: boolean): errors.ConnectionFailedError {
  const what = sent ? `the connection to ${url} broke` : `cannot reach an Amberbox server at ${url}`;
  return new errors.ConnectionFailedError(`${what}: ${cause.message || cause.code}`, sent, { cause });
}
