"""The order in which waiting asks are served.

By class; within a class, tenants in turn; within a tenant, hosts in turn; then first come. Every tenth
grant goes to the class that has aged mail and was served longest ago. Turns are remembered while nobody
waits, since at a slow pace the asks come and go between two tokens.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from heapq import heappop, heappush
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from statd.engine.sessions import Ask

AGED_SHARE = 10


class _Group:
    """A class, a tenant within it, or a host within that."""

    __slots__ = ("asks", "groups", "listed", "served", "size", "turns")

    def __init__(self) -> None:
        self.size = 0
        self.served = 0  # The number of its latest grant.
        self.listed = False  # In its parent's turns.
        self.groups: dict[str, _Group] = defaultdict(_Group)
        self.turns: list[tuple[int, int, _Group]] = []  # A heap, by latest grant and then by arrival.
        self.asks: OrderedDict[Ask, None] = OrderedDict()  # A host's asks, or a class's aged ones.

    def enter(self, group: _Group, arrival: int) -> None:
        group.size += 1
        if not group.listed:
            group.listed = True
            heappush(self.turns, (group.served, arrival, group))

    def whose_turn(self) -> _Group:
        while True:
            served, arrival, group = self.turns[0]
            if group.size and group.served == served:
                return group
            heappop(self.turns)
            group.listed = group.size > 0
            if group.listed:
                heappush(self.turns, (group.served, arrival, group))


class WaitList:
    __slots__ = ("_arrivals", "_classes", "_grants", "size", "urgent")

    def __init__(self) -> None:
        self.size = 0
        self.urgent = 0
        self._classes: dict[int, _Group] = {}
        self._arrivals = 0
        self._grants = 0

    def add(self, ask: Ask) -> None:
        self._arrivals += 1
        self.size += 1
        self.urgent += ask.urgent
        rank, tenant, host = self._groups_of(ask)
        rank.size += 1
        rank.enter(tenant, self._arrivals)
        tenant.enter(host, self._arrivals)
        host.asks[ask] = None
        if ask.aged:
            rank.asks[ask] = None
        ask.waits_in = self

    def remove(self, ask: Ask) -> None:
        self.size -= 1
        self.urgent -= ask.urgent
        for group in self._groups_of(ask):
            group.size -= 1
            group.asks.pop(ask, None)
        ask.waits_in = None

    def note_served(self, ask: Ask) -> None:
        """Send the tenant and host of an ask to the back of their turns."""
        self._grants += 1
        for group in self._groups_of(ask):
            group.served = self._grants

    def first(self) -> Ask:
        rank = next(rank for rank in self._classes.values() if rank.size)
        return next(iter(rank.whose_turn().whose_turn().asks))

    def aged_turn(self) -> Ask | None:
        """The aged ask that goes before `first`, if this is a tenth grant."""
        if (self._grants + 1) % AGED_SHARE:
            return None
        lower = [rank for rank in self._classes.values() if rank.size][1:]
        aged = [rank for rank in lower if rank.asks]
        return next(iter(min(aged, key=lambda rank: rank.served).asks)) if aged else None

    def _groups_of(self, ask: Ask) -> tuple[_Group, _Group, _Group]:
        flow = ask.flow
        if flow.mail_class not in self._classes:
            self._classes = dict(sorted({**self._classes, flow.mail_class: _Group()}.items()))
        rank = self._classes[flow.mail_class]
        tenant = rank.groups[flow.flow.tenant]
        return rank, tenant, tenant.groups[flow.session.host]
