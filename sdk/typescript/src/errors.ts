import type * as api from "./schema.js";

/** The base of every error that this package defines. */
export class AmberboxError extends Error {
  override name = this.constructor.name;
}

/** The server could not be reached, or the connection broke and the call was not safe to repeat. */
export class ConnectionFailedError extends AmberboxError {
  constructor(
    message: string,
    /** Whether the server may have received the request. */
    readonly sent: boolean,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** A command that was run with `check` did not exit with 0. */
export class CommandError extends AmberboxError {
  constructor(readonly execution: api.Execution) {
    const { id, status, exit_code, stderr } = execution;
    super(`command ${id} ended as ${status}, with exit code ${exit_code}\n${stderr.slice(-2000)}`.trim());
  }
}

/** The server refused a call. */
export class ApiError extends AmberboxError {
  constructor(
    message: string,
    /** A stable name, such as `snapshot_expired`. Empty if the answer was not Amberbox's. */
    readonly type: string,
    /** Undefined if the error came within a stream. */
    readonly status?: number,
    readonly retryAfterSeconds = 0,
  ) {
    super(message);
  }
}

export class InvalidRequestError extends ApiError {}
export class UnauthorizedError extends ApiError {}
export class NoCreditError extends ApiError {}
export class ForbiddenError extends ApiError {}
export class NotFoundError extends ApiError {}
/** The resource is in the wrong state, such as an expired snapshot. */
export class ConflictError extends ApiError {}
/** A limit of size, count or rate was reached. */
export class LimitError extends ApiError {}
/** The server failed, or has no room. */
export class ServerError extends ApiError {}
