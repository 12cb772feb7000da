"""Waiting for something to become true, which is how tests avoid depending on the machine's speed."""

import asyncio
import inspect
import time


async def eventually(predicate, timeout=30.0, interval=0.02):
    """Poll a function, plain or async, and return its first true result."""
    deadline = time.monotonic() + timeout
    while True:
        result = predicate()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        await asyncio.sleep(interval)
