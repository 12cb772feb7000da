"""How much mail may be claimed for one connection budget.

Claimed mail waits in a child for a slot and a token. Too little of it leaves connections idle; too
much is mail that no other host can send and that nothing more urgent can pass. So a window holds
enough for the connections, plus what they finished in the last half second.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from ecluse.terms import Class
from mta.schedule.lanes import Lane, Line

MEMORY = 0.5  # Seconds of finished deliveries that widen a window.
MOST_AHEAD = 2000
SATURATED_AFTER = 5.0  # Seconds at a limit, after which mail overflows to the route's other IPs.
LIMITED_FOR = 2.5  # Children say every second where they wait on a limit.
SLOWED_FOR = 900.0
_NOTHING = Counter[Lane]()


@dataclass(slots=True, eq=False)
class Gate:
    """What this mta knows of one connection budget."""

    budget: str
    connections: int
    limited_since: float = -math.inf
    limited_at: float = -math.inf
    throttled_at: float = -math.inf
    windows: dict[Class, "Window"] = field(default_factory=dict)

    def window(self, mail_class: Class) -> "Window":
        """Each class has its own, so that urgent mail never waits for room behind a campaign."""
        if mail_class not in self.windows:
            self.windows[mail_class] = Window(self)
        return self.windows[mail_class]

    def note_limited(self, now: float) -> None:
        if now - self.limited_at > LIMITED_FOR:
            self.limited_since = now
        self.limited_at = now

    def is_saturated(self, now: float) -> bool:
        return (
            now - self.limited_at <= LIMITED_FOR and self.limited_at - self.limited_since >= SATURATED_AFTER
        )

    def is_slowed(self, now: float) -> bool:
        return now - self.throttled_at < SLOWED_FOR

    def is_forgettable(self, now: float) -> bool:
        in_use = any(window.in_flight or window.line for window in self.windows.values())
        return not in_use and not self.is_slowed(now)


@dataclass(slots=True, eq=False)
class Window:
    gate: Gate
    line: Line = field(default_factory=Line)
    tenants: dict[str, Counter[Lane]] = field(default_factory=dict)  # Deliveries in flight, by lane.
    in_flight: int = 0
    _finished: float = 0.0
    _finished_at: float = 0.0

    def size(self, now: float) -> int:
        return 2 * self.gate.connections + 2 + min(int(self._recent(now)), MOST_AHEAD)

    def is_open(self, now: float) -> bool:
        """It reopens when a quarter is free, so that claims are few and large."""
        size = self.size(now)
        return size - self.in_flight >= size // 4

    def room(self, lane: Lane, now: float) -> int:
        """What a lane may add: its part of its tenant's part, or a slow one would fill the window for all."""
        size, tenant = self.size(now), lane.key.tenant
        own = self.tenants.get(tenant, _NOTHING)
        lined_tenants, lined_lanes = self.line.rivals(lane)
        tenants = max(len(self.tenants) + (not own), lined_tenants)
        lanes = max(len(own) + (lane not in own), lined_lanes)
        return max(0, min(size - self.in_flight, math.ceil(size / tenants / lanes) - own[lane]))

    def lanes(self) -> Iterator[Lane]:
        return itertools.chain(*self.tenants.values(), self.line)

    def enter(self, lane: Lane, count: int) -> None:
        self.in_flight += count
        self.tenants.setdefault(lane.key.tenant, Counter())[lane] += count

    def leave(self, lane: Lane, now: float, *, tried: bool) -> None:
        self.in_flight -= 1
        own = self.tenants[lane.key.tenant]
        own[lane] -= 1
        if not own[lane]:
            own.pop(lane)
            if not own:
                del self.tenants[lane.key.tenant]
        if tried:
            self._finished, self._finished_at = self._recent(now) + 1, now

    def _recent(self, now: float) -> float:
        return self._finished * math.exp(min(0.0, self._finished_at - now) / MEMORY)
