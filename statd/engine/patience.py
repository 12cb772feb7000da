"""Keep mail that needs a slow budget and another from starving.

Others can take their tokens by turns, so that both are never near at once, and a hold ends an ask's
earmarks. So an aged flow that is held again and again may wait longer, and collect them. That is kept
rare, since an earmark takes room in its budget's minute.
"""

from ecluse.limits.precedence import AGED_SHARE
from ecluse.limits.window import Span
from ecluse.terms import Flow
from statd.engine.agenda import Agenda
from statd.engine.sessions import LONGEST_WAIT, Ask

LONGEST_AGED_WAIT = 60.0

Sender = tuple[str, Flow]  # A host's flow, which outlives the child's record of it.


class Patience:
    def __init__(self, agenda: Agenda) -> None:
        self._agenda = agenda
        self._held_since: dict[Sender, float] = {}

    def extends(self, ask: Ask, seconds: float, now: float) -> bool:
        """Whether an ask that is about to be held may wait so long instead."""
        if not ask.aged or seconds > LONGEST_AGED_WAIT:
            return False
        intervals = [gate.budget.interval for gate in ask.flow.gates if gate.budget.interval]
        if len(intervals) < 2 or max(intervals) <= LONGEST_WAIT:
            return False
        sender = _sender(ask)
        self._agenda.plan(now + Span.HOUR, self._forget, sender)
        if now < self._held_since.setdefault(sender, now) + AGED_SHARE * max(intervals):
            return False
        other = ask.flow.patient_ask
        if other and other.id in ask.flow.session.asks:
            return False
        ask.patience, ask.flow.patient_ask = LONGEST_AGED_WAIT, ask
        return True

    def served(self, ask: Ask, now: float) -> None:
        if self._held_since:
            self._forget(_sender(ask), now)

    def _forget(self, sender: Sender, now: float) -> None:
        self._held_since.pop(sender, None)


def _sender(ask: Ask) -> Sender:
    return ask.flow.session.host, ask.flow.flow
