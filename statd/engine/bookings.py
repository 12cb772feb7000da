"""Keep mail under a slow pace from starving.

If it needs two budgets, others can take their tokens by turns, so that both are never near at once, and a
hold ends an ask's earmarks. So aged mail that is held again and again books the moment at which its hold
ends: each of its paces sets aside its last token before then. A pace does that for one token in ten at
most, and for the mail that has been held the longest. Mail under one pace books too, or it would lose its
turns to those that do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from ecluse.limits.precedence import AGED_SHARE
from ecluse.limits.window import Span
from ecluse.terms import Flow
from statd.engine.agenda import Agenda
from statd.engine.gates import Gate
from statd.engine.sessions import LONGEST_WAIT, Ask

GRACE = 60.0  # After its hold has ended, for the mail to be asked for again.

Sender = tuple[str, Flow]  # A host's flow, which outlives the child's record of it.


@dataclass(slots=True, eq=False)
class Booking:
    sender: Sender
    ask: Ask  # The last that was held. It keeps the earmarks until another comes for them.
    since: float
    due: float = inf  # Infinite while it waits for its turn.
    lapses_at: float = inf
    gates: tuple[Gate, ...] = ()


class Bookings:
    def __init__(self, agenda: Agenda, withdraw: Callable[[Ask, float], None]) -> None:
        self.at: dict[Gate, Booking] = {}
        self._agenda = agenda
        self._withdraw = withdraw
        self._by_sender: dict[Sender, Booking] = {}

    def held(self, ask: Ask, seconds: float, now: float) -> None:
        paced = tuple(gate for gate in ask.flow.gates if gate.budget.interval)
        if (slowest := max((gate.budget.interval for gate in paced), default=0)) <= LONGEST_WAIT:
            return
        sender = sender_of(ask)
        booking = self._by_sender.setdefault(sender, Booking(sender, ask, now))
        self._give_up(booking, now)
        booking.ask, booking.lapses_at = ask, now + min(seconds, Span.HOUR) + GRACE
        self._agenda.plan(booking.lapses_at, self._lapse, sender)
        starves = now + seconds >= booking.since + AGED_SHARE * slowest
        # A longer hold is not a pace's, and would keep others from booking for as long.
        if starves and seconds <= slowest + Span.MINUTE:
            self._book(booking, paced, now + seconds, now)

    def served(self, ask: Ask, now: float) -> None:
        if booking := self._by_sender.pop(sender_of(ask), None):
            for gate in booking.gates:
                gate.bookable_at = now + (AGED_SHARE - 1) * gate.budget.interval
            self._give_up(booking, now)

    def _book(self, booking: Booking, gates: tuple[Gate, ...], due: float, now: float) -> None:
        rivals = [self.at[gate] for gate in gates if gate in self.at]
        if all(booking.since < rival.since for rival in rivals):
            for rival in rivals:
                self._give_up(rival, now)
            self.at.update(dict.fromkeys(gates, booking))
            booking.gates = gates
            booking.due = due if all(due >= gate.bookable_at for gate in gates) else inf

    def _give_up(self, booking: Booking, now: float) -> None:
        self._withdraw(booking.ask, now)
        for gate in booking.gates:
            del self.at[gate]
        booking.gates = ()

    def _lapse(self, sender: Sender, now: float) -> None:
        if booking := self._by_sender.get(sender):
            if now < booking.lapses_at:
                self._agenda.plan(booking.lapses_at, self._lapse, sender)
            else:
                self._give_up(self._by_sender.pop(sender), now)


def sender_of(ask: Ask) -> Sender:
    return ask.flow.session.host, ask.flow.flow
