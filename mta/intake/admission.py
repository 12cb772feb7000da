"""Whether the queue has room for more mail.

The ceiling keeps the disk from filling, which would stop the queue from draining too. Bulk mail
meets it first, so that there is still room for mail that someone is waiting for.
"""

from collections.abc import Sequence

from ecluse.config import Config
from ecluse.db.connect import Pool
from ecluse.terms import Class
from mta.coordinator import Coordinator
from mta.errors import Unavailable
from mta.intake.submission import Submission

SHARE_OF_CEILING = {Class.TRANSACTIONAL: 1.0, Class.SEQUENCE: 0.95, Class.BULK: 0.9, Class.COLD: 0.9}


class Admission:
    def __init__(self, config: Config, pool: Pool, coordinator: Coordinator) -> None:
        self._ceiling = config.mta.max_queued
        self._pool = pool
        self._queued = 0

    async def refresh(self) -> None:
        self._queued = await self._pool.fetchval(
            "SELECT coalesce(sum(n), 0)::bigint FROM tallies WHERE state = 'queued'"
        )

    async def admit(self, submissions: Sequence[Submission], spans: Sequence[tuple[float, float]]) -> None:
        """Raise unless there is room for all. Each has a span: when it is due, and when it expires."""
        queued = self._queued + sum(len(submission.recipients) for submission in submissions)
        lowest = max((submission.mail_class for submission in submissions), default=Class.TRANSACTIONAL)
        if queued > self._ceiling * SHARE_OF_CEILING[lowest]:
            raise Unavailable(f"the queue is too full for more {lowest.label} mail (see mta.max_queued)")
        self._queued = queued
