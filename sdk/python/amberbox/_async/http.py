"""Sends requests, and repeats those that it safely can."""

import socket
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import IO, Any, Self, TypeVar, cast

import httpx

from .._json import decode, encode
from .._refusal import connection_errors, refusal_in
from .._request import JSON, RAW, Request, Retries
from .._twins import async_offload, async_sleep
from ..errors import ApiError, ConnectionFailedError

T = TypeVar("T")

AsyncContent = str | bytes | IO[bytes] | AsyncIterable[bytes]

_CHUNK_BYTES = 1 << 20
_TIMEOUTS = httpx.Timeout(None, connect=30).as_dict()


class AsyncScoped:
    """What is closed at the end of a `with` block."""

    async def aclose(self) -> None:
        raise NotImplementedError

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def body_of(content: AsyncContent) -> object:
    """Returns content as the body of a request."""
    if isinstance(content, str):
        return content.encode()
    if isinstance(content, bytearray | memoryview):
        return bytes(content)
    return _chunks_of(cast(IO[bytes], content)) if hasattr(content, "readinto") else content


async def _chunks_of(file: IO[bytes]) -> AsyncIterator[bytes]:
    while chunk := await async_offload(file.read, _CHUNK_BYTES):
        yield chunk


class AsyncHttp:
    def __init__(self, url: str, key: str, retry_for: float, transport: httpx.AsyncBaseTransport | None) -> None:
        self.url = url
        self.retry_for = retry_for
        # A long command holds its connection, so none may wait for another's.
        self.transport = transport or httpx.AsyncHTTPTransport(
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=60),
            socket_options=[(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)],
        )
        self._headers = {"User-Agent": "amberbox-python", "Accept": JSON, "Accept-Encoding": "identity"}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"

    async def send(self, request: Request, *, stream: bool = False) -> httpx.Response:
        """Returns the reply to a request that succeeded. The caller closes one that is streamed."""
        retries = Retries(request, self.retry_for)
        while True:
            try:
                with connection_errors(self.url):
                    # An httpx client would spend time on cookies and redirects, and the API has neither.
                    reply = await self.transport.handle_async_request(self._build(request))
                    if not stream or reply.status_code >= 300:
                        async with aclosing(reply):
                            await reply.aread()
                if reply.status_code < 300:
                    return reply
                raise refusal_in(reply)
            except (ApiError, ConnectionFailedError) as error:
                await async_sleep(retries.pause_after(error))

    async def fetch(self, kind: type[T], request: Request) -> T:
        return decode(kind, (await self.send(request)).json())

    async def call(self, kind: type[T], method: str, path: str, json: Mapping[str, object] | None = None) -> T:
        return await self.fetch(kind, Request(method, path, json))

    async def delete(self, path: str) -> None:
        await self.send(Request("DELETE", path))

    async def list(self, kind: type[T], path: str, page_size: int, query: Mapping[str, Any] = {}) -> AsyncIterator[T]:
        """Yields a list's items, and fetches pages as they are needed."""
        query = {**query, "limit": page_size}
        while True:
            page = (await self.send(Request("GET", path, query=query))).json()
            for item in page["data"]:
                yield decode(kind, item)
            if not page["next_cursor"]:
                return
            # A diff goes on by id, in case a newer snapshot is taken meanwhile.
            query = {**query, "starting_after": page["next_cursor"], "against": page.get("against")}

    async def download(self, request: Request, accept: str) -> AsyncGenerator[bytes, None]:
        """Yields a reply's body, and fails if it is cut short."""
        async with aclosing(await self.send(replace(request, headers={"Accept": accept}), stream=True)) as reply:
            with connection_errors(self.url):
                async for chunk in reply.aiter_bytes():
                    yield chunk

    async def save(self, request: Request, accept: str, file: IO[bytes]) -> None:
        async with aclosing(self.download(request, accept)) as chunks:
            async for chunk in chunks:
                await async_offload(file.write, chunk)

    def _build(self, request: Request) -> httpx.Request:
        body, media = (request.body, RAW) if request.json is None else (encode(request.json), JSON)
        headers = request.headers if body is None else {"Content-Type": media, **request.headers}
        params = {name: value for name, value in request.query.items() if value is not None}
        url, headers = f"{self.url}/v1{request.path}", {**self._headers, **headers}
        limits = {"timeout": _TIMEOUTS}
        return httpx.Request(
            request.method, url, params=params or None, headers=headers, content=body, extensions=limits
        )
