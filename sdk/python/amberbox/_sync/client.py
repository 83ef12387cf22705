# Generated from _async/client.py by `make sdk-generate`. Do not edit.
"""The way in."""

from collections.abc import Iterator
from datetime import date

import httpx

from .. import types
from .._config import resolve
from .http import Http, Scoped
from .resources import Groups, Images, Keys, Sandboxes, Secrets, Snapshots


class Amberbox(Scoped):
    """Calls one server with one key. No call has a time limit.

    `url` and `api_key` default to AMBERBOX_URL and AMBERBOX_API_KEY, and then to the CLI's config file.
    `retry_for` is how many seconds to wait for a server that restarts or limits its rate.
    `transport` makes the connections, for instance through a proxy or with a private CA.
    """

    def __init__(
        self,
        *,
        url: str | None = None,
        api_key: str | None = None,
        retry_for: float = 60,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._http = http = Http(*resolve(url, api_key), retry_for, transport)
        self.url = http.url
        self.sandboxes = Sandboxes(http)
        self.snapshots = Snapshots(http)
        self.images = Images(http)
        self.groups = Groups(http)
        self.secrets = Secrets(http)
        self.keys = Keys(http)

    def account(self) -> types.Account:
        """Returns the key's account, with its plan, limits and balance."""
        return self._http.call(types.Account, "GET", "/account")

    def usage(
        self, *, sandbox_id: str | None = None, from_: date | None = None, to: date | None = None, page_size: int = 200
    ) -> Iterator[types.Usage]:
        """Lists metered seconds and cost by sandbox and day, newest first."""
        return self._http.list(types.Usage, "/usage", page_size, {"sandbox_id": sandbox_id, "from": from_, "to": to})

    def close(self) -> None:
        """Closes the connections. Sandboxes go on."""
        self._http.transport.close()
