"""statd's engine: events go in, effects come out.

The shell passes each event with the time, in seconds since the epoch on a clock that never steps. After
any events, and at `wake_at`, it calls `poll` and carries out the effects.

A session ends in one of three ways. Its child says hello again, and names the slots that it still holds.
Its mta knows that the child is dead. Or its lease runs out, and then its slots stay taken for a while,
since nobody knows when their sockets close. In each case its tokens count as spent.
"""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from ecluse.lease import LEASE
from ecluse.limits.spec import BudgetKey
from ecluse.limits.window import Span
from ecluse.messages import path_from
from ecluse.terms import Flow, Path, Verdict
from ecluse.v1 import stat_pb2
from ecluse.v1.admin_pb2 import Feedback
from ecluse.v1.stat_pb2 import FromChild, Hello, ToChild
from statd.engine.agenda import Agenda
from statd.engine.gates import Gates
from statd.engine.granting import Granter
from statd.engine.holdings import Holdings
from statd.engine.ledger import Ledger, Row, Write
from statd.engine.reactions import Reactions
from statd.engine.sessions import Ask, Outbox, Session
from statd.engine.statistics import MESSAGES, Statistics
from statd.rules.match import Bound, Rulebook

LISTENING = 2.0  # A new leader hears the children's reports before it grants.
LOST_SLOTS_KEPT = 30.0


class Effects(NamedTuple):
    messages: list[tuple[Session, ToChild]]
    ended: list[Session]  # Their streams must be closed.
    write: Write | None  # To commit, however long it takes; then call `written`.


class Engine:
    def __init__(
        self,
        rulebook: Rulebook,
        now: float,
        ledger_rows: Iterable[Row] = (),
        warmups: Iterable[tuple[str, bytes]] = (),
    ) -> None:
        """Begin to lead. Every lease that an earlier leader gave must have ended."""
        self._agenda = agenda = Agenda()
        self._outbox = Outbox()
        self._ledger = Ledger(ledger_rows, agenda, now)
        self.statistics = Statistics(agenda, self._budgets_of)
        self._gates = Gates(agenda, self._ledger, self.statistics, warmups, now)
        self._granter = Granter(agenda, self._gates, self._ledger, self._outbox)
        self._holdings = Holdings(rulebook, self._gates, self._granter, self.statistics, self._outbox)
        self._reactions = Reactions(agenda, self._gates, self._granter)
        self._sessions: dict[tuple[str, str], Session] = {}
        self._ended: list[Session] = []
        self._leading_until = now
        self._listening = True
        self._resigning = False
        self.listen(now)

    @property
    def wake_at(self) -> float:
        return self._agenda.wake_at

    @property
    def sessions(self) -> list[Session]:
        return [session for session in self._sessions.values() if session.connected or session.slots]

    @property
    def budget_count(self) -> int:
        return len(self._gates)

    def counters(self, bound: Bound, now: float) -> bytes:
        """What Budget.rebuild needs. It changes nothing, and the limits may be those of a preview."""
        return self._gates.counters(bound, now)

    def troubles(self) -> list[tuple[BudgetKey, Verdict]]:
        """The budgets that are slowed, blocked or stopped."""
        return self._reactions.troubles()

    def poll(self, now: float) -> Effects:
        self._catch_up(now)
        self._granter.tell_those_who_wait()
        messages = [(session, message) for session, message in self._outbox.items() if session.connected]
        self._outbox.clear()
        ended, self._ended = self._ended, []
        return Effects(messages, ended, self._ledger.take_write())

    def listen(self, now: float) -> None:
        """Count the time of listening from now: no child could be heard while the ledger was loading."""
        self._listening_until = now + LISTENING
        self._agenda.plan(self._listening_until, Engine._start_granting, self)

    def lead_until(self, until: float) -> None:
        self._leading_until = until

    def written(self, now: float) -> None:
        self._catch_up(now)
        self._ledger.written()

    def open(self, hello: Hello, now: float) -> Session:
        """Begin a session. The message that brought the hello then goes to `receive`, like any other."""
        self._catch_up(now)
        if earlier := self._sessions.get((hello.host, hello.child)):
            self._lose(earlier, now)
            self._free_slots(earlier, now)
        session = self._sessions[hello.host, hello.child] = Session(hello.host, hello.child)
        for held in hello.slots:
            path = self._holdings.add_path(session, held.id, path_from(held.path), now)
            self._granter.recall(self._granter.add_slot(path, held.id, now), now)
            path.forgotten = True
        self._agenda.plan(now + LEASE, self._check_lease, session)
        return session

    def receive(self, session: Session, message: FromChild, now: float) -> None:
        self._catch_up(now)
        if not session.connected:
            return
        if message.HasField("clock"):
            self._renew(session, message.clock, now)
        self._take_news(session, message, now)
        for asked in message.asks:
            ask = Ask(asked.id, session.flows[asked.flow], asked.tokens, asked.slot, asked.aged, asked.urgent)
            session.asks[ask.id] = ask
            if not self._listening:
                self._holdings.submit(ask, now)
        for number in message.forgotten_flows:
            self._holdings.forget_flow(session.flows[number], now)
        for number in message.forgotten_paths:
            self._holdings.forget_path(session.paths[number], now)
        if message.HasField("report"):
            self.statistics.merge((session.host, session.child), message.report, now)
        if message.lease_ended:
            self._lose(session, now)

    def close(self, session: Session, now: float) -> None:
        """The stream has ended. The child may use what it holds until its lease does."""
        self._catch_up(now)
        session.connected = False
        for ask in list(session.asks.values()):
            self._holdings.cancel(ask, now)
        self._agenda.plan(max(now, session.leased_until), self._check_lease, session)

    def dead(self, host: str, child: str, now: float) -> None:
        """A child is known to be dead; or, if none is named, every child of the host."""
        self._catch_up(now)
        for name in [(host, child)] if child else [name for name in self._sessions if name[0] == host]:
            if session := self._sessions.get(name):
                self._lose(session, now)
                self._free_slots(session, now)
                self._forget(session, now)

    def revise(self, rulebook: Rulebook, now: float) -> None:
        self._catch_up(now)
        old, self._holdings.rulebook = self._holdings.rulebook, rulebook
        self._gates.revise(old, rulebook, now)
        if old.path_rules != rulebook.path_rules:
            self.statistics.rematch(now)
        self._holdings.rematch(list(self._sessions.values()), now, granting=not self._listening)

    def feedback(self, flow: Flow, kind: Feedback.Kind.ValueType, rest: float, now: float) -> None:
        self._catch_up(now)
        self._reactions.complain(self._holdings.rulebook.for_path(flow.path, now), kind, rest, now)

    def resign(self, now: float) -> None:
        """Ask for every lease back, so that the next leader need not wait for them to end."""
        self._resigning = True
        for session in self._sessions.values():
            if now < session.leased_until:
                self._outbox[session].resigning = True

    def resigned(self, now: float) -> bool:
        return all(session.leased_until <= now for session in self._sessions.values())

    def _catch_up(self, now: float) -> None:
        self._ledger.keep_time(now)
        self._agenda.run(now)

    def _take_news(self, session: Session, message: FromChild, now: float) -> None:
        holdings, child = self._holdings, (session.host, session.child)
        for new in message.paths:
            holdings.add_path(session, new.id, path_from(new.path), now)
        for flow in message.flows:
            holdings.add_flow(session, flow)
        for number in message.cancelled_asks:
            if ask := session.asks.get(number):
                holdings.cancel(ask, now)
        for connected in message.connected:
            slot = session.slots[connected.slot]
            self.statistics.count(child, slot.path.site, 1 + connected.greeting, 1, now)
            if connected.greeting == stat_pb2.ACCEPTED:
                self._reactions.accepted(slot, now)
            else:
                self._reactions.turned_away(slot, now)
        for settled in message.settled:
            used = session.flows[settled.flow]
            if settled.spent:
                self.statistics.count(child, used.path.site, MESSAGES, settled.spent, now)
            if settled.delivered:
                self._reactions.delivered(used.path.gates, settled.delivered, now)
            holdings.settle(used, settled.spent, settled.unused, now)
        for number in message.released_slots:
            holdings.release_slot(session.slots[number], now)

    def _budgets_of(self, path: Path, now: float) -> list[BudgetKey]:
        return [bound.key for bound in self._holdings.rulebook.for_path(path, now).budgets]

    def _start_granting(self, now: float) -> None:
        if now < self._listening_until:
            self._agenda.plan(self._listening_until, Engine._start_granting, self)
            return
        self._listening = False
        self._holdings.rematch(list(self._sessions.values()), now)

    def _renew(self, session: Session, clock: float, now: float) -> None:
        if self._resigning:
            self._outbox[session].resigning = True
            return
        until = min(now + LEASE, self._leading_until, self._ledger.horizon)
        session.leased_until = max(session.leased_until, until)
        lease = self._outbox[session].lease
        lease.clock, lease.seconds = clock, max(0.0, until - now)
        self._agenda.plan(session.leased_until, self._check_lease, session)

    def _check_lease(self, session: Session, now: float) -> None:
        """A child that holds nothing and wants nothing may let its lease lapse."""
        if now < session.leased_until:
            self._agenda.plan(session.leased_until, self._check_lease, session)
        elif (
            session.slots
            or session.asks
            or not session.connected
            or any(f.out for f in session.flows.values())
        ):
            self._lose(session, now)

    def _lose(self, session: Session, now: float) -> None:
        if session.lost_at < inf:
            return
        if session.connected:
            self._ended.append(session)
        session.connected, session.lost_at, session.leased_until = False, now, -inf
        self._holdings.forfeit(session, now)
        if session.slots:
            self._agenda.plan(now + LOST_SLOTS_KEPT, self._free_slots, session)
        # By then its reports hold nothing that was heard from it.
        self._agenda.plan(now + Span.HOUR + Span.MINUTE, self._forget, session)

    def _free_slots(self, session: Session, now: float) -> None:
        for slot in list(session.slots.values()):
            self._holdings.release_slot(slot, now)

    def _forget(self, session: Session, now: float) -> None:
        name = (session.host, session.child)
        if self._sessions.get(name) is session:
            del self._sessions[name]
            self.statistics.forget(name)
