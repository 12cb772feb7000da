import contextlib
from collections.abc import AsyncIterator

from mta.services import Services


@contextlib.asynccontextmanager
async def listening(services: Services) -> AsyncIterator[None]:
    yield
