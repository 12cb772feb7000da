"""The hand-over mark, and the record of success.

A message cannot arrive before its final dot, and no dot is sent before its mark is committed. So after
any crash, an unmarked delivery is safe to send again, and a marked one may have arrived.

Marks and successes share a commit. Both are repeated until the database takes them.
"""

import asyncio

from ecluse.batch import Batcher
from ecluse.config import Config
from ecluse.daemon import Outage
from ecluse.db.queue import SQL, columns, hot_link, insist
from mtachild.jobs import Job
from mtachild.outbox import Outbox

_Entry = tuple[Job, asyncio.Future[bool] | str]  # A mark that is waited for, or the server's answer.


class Handover:
    def __init__(self, config: Config, outbox: Outbox) -> None:
        self._link = hot_link(config)
        self._outbox = outbox
        self._outage = Outage("hand-over")
        self._batcher = Batcher[_Entry](self._commit)
        self.run = self._batcher.run
        self.drained = self._batcher.drained

    def mark(self, job: Job) -> asyncio.Future[bool]:
        """True once the mark is committed. False if the claim is no longer ours."""
        marked: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._batcher.add((job, marked))
        return marked

    def succeed(self, job: Job, answer: str) -> None:
        self._batcher.add((job, answer))

    async def _commit(self, entries: list[_Entry]) -> None:
        marks = [(job, marked) for job, marked in entries if not isinstance(marked, str)]
        successes = [(job, answer) for job, answer in entries if isinstance(answer, str)]
        arguments = (
            *columns([(job.id, job.claim) for job, _ in marks], 2),
            *columns([(job.id, job.claim, answer, *job.flow.path[:3]) for job, answer in successes], 6),
        )
        rows = await insist(lambda: self._link.fetch(SQL["hand_over"], *arguments), self._outage)
        ours = {claim for (claim,) in rows}
        for job, marked in marks:
            if not marked.done():
                marked.set_result(job.claim in ours)
        if successes:
            self._outbox.delivered(job for job, _ in successes)
