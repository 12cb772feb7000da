"""The life of one connection: dial, carry deliveries for as long as the shaper gives some, hang up.

A courier decides nothing about a refusal: it abandons the delivery to the mta with the reply.
It may be cancelled at any point. Before the final dot the delivery is then untried; after it, in doubt.
"""

import logging
from dataclasses import dataclass
from enum import Enum, auto

from ecluse.terms import Reply, Step
from ecluse.v1.stat_pb2 import ACCEPTED, REFUSED, UNREACHABLE
from mtachild.compose import Composer, Outgoing, Unsendable
from mtachild.handover import Handover
from mtachild.inbox import Inbox
from mtachild.jobs import Job
from mtachild.outbox import Outbox
from mtachild.session import Session, Slot
from mtachild.smtp import Connection, Dialer, Refused

log = logging.getLogger(__name__)

_GAVE_UP = Reply(Step.DOT, 0, "we stopped before the final dot was answered: the message may have arrived")


@dataclass(slots=True)
class Depot:
    """What all the couriers of a child share."""

    session: Session
    inbox: Inbox
    handover: Handover
    outbox: Outbox
    dialer: Dialer
    composer: Composer


class Stage(Enum):
    DIALLING = auto()
    OPEN = auto()
    DOT_SENT = auto()
    CLOSING = auto()


class Courier:
    def __init__(self, depot: Depot, slot: Slot, first: Job) -> None:
        self.stage = Stage.DIALLING
        self._depot = depot
        self._slot = slot
        self._job: Job | None = first  # Set while we owe the shaper its token and the mta its result.
        self._carried = 0

    async def run(self) -> None:
        connection = None
        try:
            if connection := await self._dial():
                await self._carry_all(connection)
        finally:
            if self._job:
                self._end(_GAVE_UP if self.stage is Stage.DOT_SENT else None)
            self.stage = Stage.CLOSING
            try:
                if connection:
                    await connection.close()
            finally:
                self._depot.session.closed(self._slot)

    async def _dial(self) -> Connection | None:
        session = self._depot.session
        try:
            connection = await self._depot.dialer.dial(self._slot.path, self._slot.terms)
        except Refused as refused:
            session.connected(self._slot, UNREACHABLE if refused.reply.step is Step.CONNECT else REFUSED)
            self._end(refused.reply)
            session.withdraw(self._slot.path)
            return None
        session.connected(self._slot, ACCEPTED)
        self.stage = Stage.OPEN
        return connection

    async def _carry_all(self, connection: Connection) -> None:
        session = self._depot.session
        while self._job:
            await self._carry(connection, self._job)
            self._carried += 1
            if not connection.usable:
                return
            self._job = await session.next(self._slot)

    async def _carry(self, connection: Connection, job: Job) -> None:
        depot = self._depot
        if job.parcel.body is None:
            await depot.inbox.complete(job.parcel)
        try:
            sender, message, smtputf8, eight_bit = self._compose(job, connection)
        except Unsendable as unsendable:
            return self._end(unsendable.reply, spent=False)
        reply = await connection.offer(sender, job.recipient, message, smtputf8=smtputf8, eight_bit=eight_bit)
        if reply is None:
            if not await depot.handover.mark(job) or not depot.session.leased:
                connection.abort()  # SMTP has no other way to take back a message after DATA.
                return self._end(None)
            self.stage = Stage.DOT_SENT
            reply = await connection.commit()
            self.stage = Stage.OPEN
        self._end(reply)
        if not connection.usable and not self._carried and not _is_success(reply):
            depot.session.withdraw(self._slot.path)  # The rest would fare no better.

    def _compose(self, job: Job, connection: Connection) -> Outgoing:
        composer, parcel = self._depot.composer, job.parcel
        if parcel.body is None:
            raise Unsendable(554, "5.6.0 the message is no longer stored")
        try:
            if parcel.opened is None:
                parcel.opened = composer.open(parcel.body)
            outgoing = composer.compose(
                parcel.opened,
                delivery_id=job.id,
                sender=parcel.sender,
                recipient=job.recipient,
                variables=job.variables,
                eight_bit=connection.eight_bit,
                smtputf8=connection.smtputf8,
            )
        except Unsendable:
            raise
        except Exception:  # Otherwise this delivery would come straight back, for ever.
            log.exception("message not built", extra={"delivery": job.id})
            raise Unsendable(451, "4.3.0 the message could not be built; see the log") from None
        if 0 < connection.max_size < len(outgoing.message):
            raise Unsendable(552, f"5.3.4 the server takes messages of {connection.max_size:,} bytes at most")
        return outgoing

    def _end(self, reply: Reply | None, *, spent: bool = True) -> None:
        """Settle the current job and its token. No reply means that no server judged it."""
        assert self._job
        depot, job, self._job = self._depot, self._job, None
        delivered = reply is not None and _is_success(reply)
        depot.session.finished(self._slot, spent=spent, delivered=delivered)
        if reply is None:
            depot.outbox.untried([job])
        elif delivered:
            depot.handover.succeed(job, str(reply))
        else:
            depot.outbox.abandoned(job, reply, reused=self._carried > 0)


def _is_success(reply: Reply) -> bool:
    return reply.step is Step.DOT and 200 <= reply.code < 300
