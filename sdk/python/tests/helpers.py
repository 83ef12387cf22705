import os
from urllib.request import urlopen


def mishap(name):
    """Asks the proxy before the server for one of the mishaps in test/sdk_proxy_test.go."""
    urlopen(f"{os.environ['AMBERBOX_URL']}/mishap/{name}", b"").close()


async def sh(box, command):
    return (await box.exec(command, check=True)).stdout


async def collect(items):
    return [item async for item in items]


async def read_until(process, wanted):
    seen = ""
    while wanted not in seen:
        seen += (await anext(process)).text
    return seen
