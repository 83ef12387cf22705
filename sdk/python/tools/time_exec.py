"""Usage: time_exec.py blocking|asyncio SANDBOX COUNT

Prints how many milliseconds each exec takes, for the benchmark.
"""

import asyncio
import inspect
import sys
from time import perf_counter
from typing import Any

from amberbox import Amberbox, AsyncAmberbox


async def settled(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


async def main(flavor: str, sandbox: str, count: str) -> None:
    client = AsyncAmberbox() if flavor == "asyncio" else Amberbox()
    box = await settled(client.sandboxes.get(sandbox))
    times = []
    for _ in range(int(count)):
        start = perf_counter()
        result = await settled(box.exec(["true"]))
        times.append(1000 * (perf_counter() - start))
        assert result.exit_code == 0
    print(times)


asyncio.run(main(*sys.argv[1:]))
