"""What differs between the two clients. In the blocking one, each name loses its async prefix."""

from asyncio import Lock as AsyncLock
from asyncio import sleep as async_sleep
from asyncio import to_thread as async_offload
from collections.abc import Callable
from threading import Lock
from time import sleep
from typing import ParamSpec, TypeVar

__all__ = ["AsyncLock", "Lock", "async_offload", "async_sleep", "offload", "sleep"]

P = ParamSpec("P")
T = TypeVar("T")


def offload(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Does work on the local disk, which must not hold up an event loop."""
    return work(*args, **kwargs)
