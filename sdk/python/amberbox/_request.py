"""Describes a call of the API, and says when to repeat one."""

import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from .errors import AmberboxError, ApiError, ConnectionFailedError

JSON = "application/json"
RAW = "application/octet-stream"
TAR = "application/x-tar"
EVENTS = "text/event-stream"

_FIRST_PAUSE = 0.025
_LONGEST_PAUSE = 1.0


@dataclass(repr=False)
class Request:
    """One call, with at most one of `json` and `body`."""

    method: str
    path: str
    json: Mapping[str, object] | None = None
    query: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Any = None
    """Bytes, or an iterable of them, which is sent only once."""
    repeatable: bool = False
    """The server may receive it twice, as it may any GET."""
    patient: bool = False
    """The server was there before, so wait for it. One that was never there is reported at once."""


def once(path: str, fields: Mapping[str, object], key: str | None, **query: object) -> Request:
    """Returns a POST that takes effect once, however often it is sent."""
    return Request("POST", path, fields, query, {"Idempotency-Key": key or str(uuid.uuid4())}, repeatable=True)


def check_name(name: str) -> str:
    """Refuses what would select another resource than the caller meant."""
    if not isinstance(name, str) or name in ("", ".", ".."):
        raise ValueError(f"{name!r} is not an id or a name")
    return name


def route(template: str, *names: str) -> str:
    """Fills the {} of a path with escaped ids or names."""
    return template.format(*(quote(check_name(name), safe="") for name in names))


class Backoff:
    """Paces attempts, for up to `limit` seconds from the first failure."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self.reset()

    def reset(self) -> None:
        self._deadline: float | None = None
        self._pause = 0.0

    def pause_after(self, error: AmberboxError, at_least: float = 0) -> float:
        """Returns how long to pause, or raises `error` if there is no time for another attempt."""
        now = time.monotonic()
        self._deadline = self._deadline or now + self._limit
        self._pause = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        pause = max(self._pause, at_least)
        if now + pause > self._deadline:
            raise error
        return pause


class Retries:
    """Decides, for one request, whether another attempt is both safe and useful."""

    def __init__(self, request: Request, limit: float) -> None:
        self._backoff = Backoff(limit if isinstance(request.body, bytes | None) else 0)
        self._repeatable = request.repeatable or request.method == "GET"
        self._patient = request.patient

    def pause_after(self, error: ApiError | ConnectionFailedError) -> float:
        """Returns how long to pause, or raises `error`."""
        if isinstance(error, ConnectionFailedError):
            again, at_least = self._repeatable if error.sent else self._patient, 0.0
            self._patient = True
        else:
            # A 502 may be a proxy's answer for a server that is restarting behind it.
            away = error.status == 503 or (error.status == 502 and self._repeatable)
            again, at_least = error.type == "rate_limited" or (away and self._patient), error.retry_after
        if not again:
            raise error
        return self._backoff.pause_after(error, at_least)
