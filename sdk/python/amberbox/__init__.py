"""The client for Amberbox: `Amberbox` blocks, and `AsyncAmberbox` is its twin for asyncio."""

from . import types
from ._async.client import AsyncAmberbox
from ._async.ports import AsyncTunnel
from ._async.process import AsyncProcess
from ._async.sandbox import AsyncSandbox
from ._async.terminal import AsyncTerminal
from ._async.watch import AsyncWatch
from ._output import Chunk
from ._sync.client import Amberbox
from ._sync.ports import Tunnel
from ._sync.process import Process
from ._sync.sandbox import Sandbox
from ._sync.terminal import Terminal
from ._sync.watch import Watch
from .errors import (
    AmberboxError,
    ApiError,
    CommandError,
    ConflictError,
    ConnectionFailedError,
    ForbiddenError,
    InvalidRequestError,
    LimitError,
    NoCreditError,
    NotFoundError,
    ServerError,
    UnauthorizedError,
)

__all__ = [
    "Amberbox",
    "AmberboxError",
    "ApiError",
    "AsyncAmberbox",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncTerminal",
    "AsyncTunnel",
    "AsyncWatch",
    "Chunk",
    "CommandError",
    "ConflictError",
    "ConnectionFailedError",
    "ForbiddenError",
    "InvalidRequestError",
    "LimitError",
    "NoCreditError",
    "NotFoundError",
    "Process",
    "Sandbox",
    "ServerError",
    "Terminal",
    "Tunnel",
    "UnauthorizedError",
    "Watch",
    "types",
]
