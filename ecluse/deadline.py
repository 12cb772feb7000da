"""A deadline that is cheap to move, for connections that move theirs at every command."""

import asyncio
import math
from collections.abc import Callable


class Deadline:
    """Its one timer is left running, and is only set again if it would be late. It must end in `cancel`."""

    def __init__(self, passed: Callable[[], None]) -> None:
        self._passed: Callable[[], None] | None = passed
        self._loop = asyncio.get_running_loop()
        self._at = self._rings_at = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def renew(self, seconds: float) -> None:
        self._at = self._loop.time() + seconds
        if self._at < self._rings_at:
            self._set_timer()

    def cancel(self) -> None:
        """For good. It lets go of its owner, whose buffers would otherwise wait for a full collection."""
        self._passed = None
        self._stop_timer()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._rings_at = None, math.inf

    def _set_timer(self) -> None:
        self._stop_timer()
        if self._at < math.inf:
            self._timer, self._rings_at = self._loop.call_at(self._at, self._ring), self._at

    def _ring(self) -> None:
        if self._at > self._rings_at:
            self._set_timer()
        elif self._passed:
            self._stop_timer()
            self._passed()
