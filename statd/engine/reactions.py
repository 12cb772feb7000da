"""Apply what a provider or a relay says of our mail to its budget, and so to every host."""

from collections.abc import Sequence

from ecluse.limits.spec import BudgetKey
from ecluse.terms import Verdict
from ecluse.v1.admin_pb2 import Feedback
from statd.engine.agenda import Agenda
from statd.engine.gates import Gate, Gates
from statd.engine.granting import Granter
from statd.engine.sessions import Slot
from statd.rules.match import PathRules

REVIEW_EVERY = 1.0  # While a budget is slowed.
RELAY_RESPITE = 1.0  # For the mta to say why a relay turned a connection away.


class Reactions:
    def __init__(self, agenda: Agenda, gates: Gates, granter: Granter) -> None:
        self._agenda = agenda
        self._gates = gates
        self._granter = granter
        self._troubled: dict[Gate, None] = {}

    def troubles(self) -> list[tuple[BudgetKey, Verdict]]:
        self._troubled = {
            gate: None
            for gate in self._troubled
            if self._gates.find(gate.budget.key) is gate
            and (gate.budget.condition.stopped or (gate.slowdown and gate.slowdown.is_slowed))
        }
        budgets = (gate.budget for gate in self._troubled)
        return [(budget.key, budget.condition.stopped or Verdict.SLOWED_BY_PROVIDER) for budget in budgets]

    def complain(self, rules: PathRules, kind: Feedback.Kind.ValueType, rest: float, now: float) -> None:
        gates = [self._gates.acquire(bound, now) for bound in rules.budgets]
        provider = gates[0]
        if kind == Feedback.TOO_MANY_CONNECTIONS:
            provider = next(gate for gate in gates if gate.name == rules.terms.budget)
        condition = provider.budget.condition
        changed = self._judge(provider, kind, now)
        if rest > 0 and now + rest > condition.resting_until:
            condition.resting_until, changed = now + rest, True
        if changed:
            self._tighten(provider, now, empty=kind == Feedback.THROTTLED)
        if condition.stopped is Verdict.BLOCKED_BY_PROVIDER:
            for gate in gates:
                if gate.budget.climb:
                    gate.budget.climb.blocked = True
                    self._gates.keep_climb(gate, now)
        self._gates.release(gates, now)

    def accepted(self, slot: Slot, now: float) -> None:
        if not slot.accepted:
            slot.accepted = True
            for gate in slot.path.gates:
                if gate.slots and gate.slowdown:
                    gate.slots.accepted += 1
                    if gate.slowdown.accepted(gate.slots.accepted, now):
                        self._apply(gate, now)

    def turned_away(self, slot: Slot, now: float) -> None:
        """Or its slot would go to the next host, to try the same wrong password."""
        if slot.path.path.relay and (slots := slot.path.gates[0].slots):
            slots.closed_until = now + RELAY_RESPITE

    def delivered(self, gates: Sequence[Gate], count: int, now: float) -> None:
        for gate in gates:
            if gate.slowdown and gate.slowdown.delivered(count, now):
                self._apply(gate, now)

    def _judge(self, provider: Gate, kind: Feedback.Kind.ValueType, now: float) -> bool:
        assert provider.slowdown and provider.slots
        match kind:
            case Feedback.THROTTLED:
                return provider.slowdown.throttled(now)
            case Feedback.TOO_MANY_CONNECTIONS:
                return provider.slowdown.crowded(provider.slots.accepted, now)
            case Feedback.REPUTATION:
                return provider.slowdown.refused(now)
            case Feedback.BAD_CREDENTIALS:
                return provider.slowdown.broken(Verdict.BAD_CREDENTIALS, now)
            case _:
                return provider.slowdown.broken(Verdict.SERVER_ERROR, now)

    def _tighten(self, gate: Gate, now: float, *, empty: bool) -> None:
        budget = gate.budget
        budget.revise(budget.limits, now, empty_at=now)
        if empty:
            budget.empty_bucket()
        self._troubled[gate] = None
        self._granter.reconsider(gate, now)
        if budget.condition.stopped and gate.slots:
            for slot in list(gate.slots.kept):
                self._granter.recall(slot, now)
        self._agenda.plan(now + REVIEW_EVERY, self._recover, gate)

    def _recover(self, gate: Gate, now: float) -> None:
        if gate.slowdown and gate.slowdown.is_slowed:
            gate.slowdown.recover(now)
            self._apply(gate, now)
            self._agenda.plan(now + REVIEW_EVERY, self._recover, gate)

    def _apply(self, gate: Gate, now: float) -> None:
        gate.budget.revise(gate.budget.limits, now)
        self._granter.wake(gate, now)
