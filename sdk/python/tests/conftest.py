import pytest

from amberbox import AsyncAmberbox


@pytest.fixture(scope="package", autouse=True)
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="package")
async def client(anyio_backend):
    async with AsyncAmberbox() as client:
        yield client


@pytest.fixture(scope="package")
async def box(client):
    async with await client.sandboxes.create() as box:
        yield box
