"""Turns what went wrong into this package's errors."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpcore
import httpx

from . import errors

_CLASSES: dict[str, type[errors.ApiError]] = {
    "invalid_request": errors.InvalidRequestError,
    "unauthorized": errors.UnauthorizedError,
    "insufficient_credit": errors.NoCreditError,
    "forbidden": errors.ForbiddenError,
    "not_found": errors.NotFoundError,
    "invalid_state": errors.ConflictError,
    "conflict": errors.ConflictError,
    "snapshot_expired": errors.ConflictError,
    "snapshot_failed": errors.ConflictError,
    "idempotency_conflict": errors.ConflictError,
    "too_large": errors.LimitError,
    "rate_limited": errors.LimitError,
    "limit_exceeded": errors.LimitError,
    "internal_error": errors.ServerError,
    "runtime_error": errors.ServerError,
    "no_capacity": errors.ServerError,
    "disk_full": errors.ServerError,
}


def refusal(error: dict[str, str], status: int | None = None, retry_after: float = 0) -> errors.ApiError:
    """Returns the error of the class that suits what the server said."""
    return _CLASSES.get(error["type"], errors.ApiError)(error["message"], error["type"], status, retry_after)


def refusal_in(reply: httpx.Response) -> errors.ApiError:
    """Returns the error in a reply that has been read."""
    status = reply.status_code
    try:
        return refusal(reply.json()["error"], status, float(reply.headers.get("Retry-After", 0)))
    except (ValueError, LookupError, TypeError):
        return errors.ApiError(f"the server answered {status}, and not as an Amberbox server does", status=status)


@contextmanager
def connection_errors(url: str) -> Iterator[None]:
    try:
        yield
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
        raise errors.ConnectionFailedError(f"cannot reach an Amberbox server at {url}: {error}", False) from error
    except (httpx.TransportError, httpcore.NetworkError, httpcore.TimeoutException) as error:
        raise errors.ConnectionFailedError(f"the connection to {url} broke: {error!r}") from error
