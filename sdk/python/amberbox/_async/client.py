"""The way in."""

from collections.abc import AsyncIterator
from datetime import date

import httpx

from .. import types
from .._config import resolve
from .http import AsyncHttp, AsyncScoped
from .resources import AsyncGroups, AsyncImages, AsyncKeys, AsyncSandboxes, AsyncSecrets, AsyncSnapshots


class AsyncAmberbox(AsyncScoped):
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
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._http = http = AsyncHttp(*resolve(url, api_key), retry_for, transport)
        self.url = http.url
        self.sandboxes = AsyncSandboxes(http)
        self.snapshots = AsyncSnapshots(http)
        self.images = AsyncImages(http)
        self.groups = AsyncGroups(http)
        self.secrets = AsyncSecrets(http)
        self.keys = AsyncKeys(http)

    async def account(self) -> types.Account:
        """Returns the key's account, with its plan, limits and balance."""
        return await self._http.call(types.Account, "GET", "/account")

    def usage(
        self, *, sandbox_id: str | None = None, from_: date | None = None, to: date | None = None, page_size: int = 200
    ) -> AsyncIterator[types.Usage]:
        """Lists metered seconds and cost by sandbox and day, newest first."""
        return self._http.list(types.Usage, "/usage", page_size, {"sandbox_id": sandbox_id, "from": from_, "to": to})

    async def aclose(self) -> None:
        """Closes the connections. Sandboxes go on."""
        await self._http.transport.aclose()
