"""Usage: time_exec.py SANDBOX blocking|asyncio

Prints how many milliseconds an exec takes: once to warm up, and then for each line of input.
"""

import asyncio
import inspect
import sys
from itertools import chain
from time import perf_counter
from typing import Any

from amberbox import Amberbox, AsyncAmberbox


async def settled(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


async def main(sandbox: str, flavor: str) -> None:
    client = AsyncAmberbox() if flavor == "asyncio" else Amberbox()
    box = await settled(client.sandboxes.get(sandbox))
    for _ in chain([""], sys.stdin):
        start = perf_counter()
        result = await settled(box.exec(["true"]))
        print(1000 * (perf_counter() - start), flush=True)
        assert result.exit_code == 0


asyncio.run(main(*sys.argv[1:]))
