"""What stands between a lane and its receivers: routes, rests, holds and gates.

The planner asks here which doors a lane has. What children and statd tell us is kept here.
"""

from collections.abc import Hashable, Iterator, Mapping

from ecluse.config import Route
from ecluse.terms import RELAY_FAULTS, Class, Path, Verdict
from ecluse.v1.terms_pb2 import Hold, Terms
from mta.routing.paths import SHUNNED, Rests, Way, relay_path, ways
from mta.schedule.doors import Door, Seat
from mta.schedule.gates import Gate, Window
from mta.schedule.lanes import Lane, LaneKey, Wait
from mta.schedule.parking import Barrier, Parking

EARLY = 0.1  # Seconds before the end of a hold at which to ask again, so that the token is not late.
SHORT_REST = 1.0


class UnknownPaths(Exception):
    """statd has not told us the terms of these paths yet."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths


class NotHere(Exception):
    """This host has no way to send the lane. Unless another one has, `problem` says why."""

    def __init__(self, problem: str | None) -> None:
        self.problem = problem


class Traffic:
    def __init__(self, routes: Mapping[str, Route], elsewhere: Mapping[str, set[str]]) -> None:
        self.routes = routes
        self.elsewhere = elsewhere  # The public ids of the other live hosts, by route.
        self.rests = Rests()
        self.parking = Parking()
        self.gates: dict[str, Gate] = {}
        self._gate_of: dict[Path, Gate] = {}

    # What we are told

    def learn(self, path: Path, terms: Terms) -> None:
        gate = self.gates.setdefault(terms.budget, Gate(terms.budget, terms.max_connections))
        gate.connections = terms.max_connections
        self._gate_of[path] = gate

    def gate_of(self, path: Path) -> Gate | None:
        return self._gate_of.get(path)

    def hold(self, key: LaneKey, seat: Seat, hold: Hold, now: float) -> None:
        """Close what statd refused, to the kind of mail that it refused only."""
        reason = Verdict(hold.reason)
        wait = Wait(reason, hold.budget, now + hold.seconds - EARLY, holds=reason not in RELAY_FAULTS)
        gate = seat.window.gate
        kind = "gate" if hold.budget == gate.budget else hold.kind
        scope = _scopes(key, seat.path, gate)[kind]
        self.parking.close((kind, scope, key.mail_class, key.retry), wait, now)

    def rest(self, path: Path, reason: Verdict, detail: str, now: float) -> None:
        # statd stops a relay and slows a budget. Our own pause only has to last until it has heard.
        if path.relay or reason is Verdict.SLOWED_BY_PROVIDER:
            self.rests.impose(path, Wait(reason, detail, now + SHORT_REST, holds=reason not in RELAY_FAULTS))
        else:
            self.rests.fail(path, reason, detail, now)

    def works(self, path: Path, now: float) -> None:
        if self.rests.succeed(path):
            self.parking.lift(path, now)

    def rules_changed(self, now: float) -> None:
        self._gate_of.clear()
        self.parking.lift_all(now)

    def forget(self, now: float) -> None:
        self.rests.forget(now)
        self.gates = {name: gate for name, gate in self.gates.items() if not gate.is_forgettable(now)}
        self._gate_of = {path: gate for path, gate in self._gate_of.items() if gate.budget in self.gates}

    # What a lane may do

    def doors(self, lane: Lane, most: int, called_by: Window | None, now: float) -> list[Door]:
        """Each way that the lane may take, with its free seats."""
        key = lane.key
        found = self._ways(lane, now)
        own = [way for way in found if way.public_id == key.public_id] if key.public_id else []
        if not found or (key.public_id and not own):
            self._leave_to_others(key, can_send=bool(found))
        doors = [self._door(lane, way, most, called_by, now) for way in own]
        if _must_stay(key, doors):
            return doors
        return [self._door(lane, way, most, called_by, now) for way in found]

    def _ways(self, lane: Lane, now: float) -> list[Way]:
        route = self.routes.get(lane.key.route)
        if route is None:
            return []
        if route.relay:
            path = relay_path(lane.key.route, route)
            wait = self.rests.resting(path, now)
            return [Way("", "", 1, [], [(path, wait)]) if wait else Way("", "", 1, [path], [])]
        assert lane.exchangers, "the planner resolves a lane first"
        return ways(route, lane.key.domain, lane.exchangers, self.rests, now)

    def _leave_to_others(self, key: LaneKey, *, can_send: bool) -> None:
        """Raise NotHere, unless the lane is tied to a public id that is gone, and so may use ours."""
        route, others = self.routes.get(key.route), self.elsewhere.get(key.route)
        if route is None:
            raise NotHere(f"the route {key.route} is on no host" if others is None else None)
        only_elsewhere = (others or set()) - {ip.public_id for ip in route.ips}
        if key.public_id in only_elsewhere or (only_elsewhere and not can_send):
            raise NotHere(None)
        if not can_send:
            raise NotHere(f"the route {key.route} has no IP that may send there")

    def _door(self, lane: Lane, way: Way, most: int, called_by: Window | None, now: float) -> Door:
        if unknown := [path for path in way.paths if path not in self._gate_of]:
            raise UnknownPaths(unknown)
        door = Door(way)
        if not way.paths:
            door.barriers = [self.parking.close(path, wait, now) for path, wait in way.resting]
        free: dict[Gate, Path] = {}  # Under one budget, the first path takes all: connections get reused.
        for path in way.paths:
            gate = self._gate_of[path]
            if barrier := next(self._barriers(lane.key, path, gate, now), None):
                door.barriers.append(barrier)
            else:
                free.setdefault(gate, path)
        refused = any(barrier.wait.reason in SHUNNED for barrier in door.barriers)
        if refused:
            free.clear()
        for gate, path in free.items():
            _admit(door, lane, Seat(path, gate.window(lane.rank)), most, called_by, now)
        door.worth_waiting = any(not gate.is_saturated(now) for gate in free)
        slowed = any(gate.is_slowed(now) for gate in free)
        door.shunned = (refused or slowed) and lane.key.mail_class is not Class.TRANSACTIONAL
        return door

    def _barriers(self, key: LaneKey, path: Path, gate: Gate, now: float) -> Iterator[Barrier]:
        if self.parking.barriers:
            for kind, scope in _scopes(key, path, gate).items():
                if barrier := self.parking.closed((kind, scope, key.mail_class, key.retry), now):
                    yield barrier


def _scopes(key: LaneKey, path: Path, gate: Gate) -> dict[str, Hashable]:
    """For each kind of budget, the most that a hold on it is sure to cover."""
    return {
        "tenant": key.tenant,
        "ip": (path.public_id, path.relay),
        "domain": (key.domain, path.public_id, path.relay),
        "gate": gate.budget,
        "mx": (path.public_id, path.relay, path.mx),
        "relay": path.relay,
    }


def _admit(door: Door, lane: Lane, seat: Seat, most: int, called_by: Window | None, now: float) -> None:
    window = seat.window
    if window is called_by or window.admits(lane, now):
        room = window.room(lane, now)
        door.seats += [seat] * min(room, most - len(door.seats))
        door.sated |= not room
    else:
        door.full.append(window)


def _must_stay(key: LaneKey, doors: list[Door]) -> bool:
    """Mail keeps to its public id while that has a path. Only transactional mail leaves one that is held."""
    if key.mail_class is Class.TRANSACTIONAL:
        return any(door.seats or door.full or door.sated for door in doors)
    return any(door.way.paths or door.shunned for door in doors)
