"""Share a lane's next deliveries among the source IPs of its route.

Each delivery draws an IP by weight, and waits for it if it is only busy. An IP that is at a limit
passes its share to the others. An IP that the provider blocks or slows does not: moving bulk mail
to a clean IP would spread the damage, so that share is set aside for it.
"""

import random
from dataclasses import dataclass, field
from typing import NamedTuple

from ecluse.terms import Path
from mta.routing.paths import Way
from mta.schedule.gates import Window
from mta.schedule.lanes import Lane
from mta.schedule.parking import Barrier


class Seat(NamedTuple):
    """A place in a window, for one delivery."""

    path: Path
    window: Window


class SetAside(NamedTuple):
    """The delivery goes back to the queue, to wait for this public id."""

    public_id: str


@dataclass(slots=True, eq=False)
class Door:
    """A way, as it stands for one lane at one moment."""

    way: Way
    seats: list[Seat] = field(default_factory=list)
    full: list[Window] = field(default_factory=list)
    barriers: list[Barrier] = field(default_factory=list)
    sated: bool = False  # There is room, but the lane has its share of it.
    worth_waiting: bool = False
    shunned: bool = False


def share_out(lane: Lane, doors: list[Door], most: int, rng: random.Random) -> list[Seat | SetAside]:
    """Up to `most` places. None, if no door has a seat or the one drawn is worth waiting for."""
    if len(doors) == 1:
        return [*doors[0].seats[:most]]
    places: list[Seat | SetAside] = []
    doors = doors.copy()
    while len(places) < most and any(door.seats for door in doors):
        # A draw stands until it is served. Drawing again would favour whichever IP is less busy.
        door = next((door for door in doors if door.way.name == lane.chosen), None)
        door = door or rng.choices(doors, [door.way.weight for door in doors])[0]
        lane.chosen = None
        if door.seats:
            places.append(door.seats.pop())
        elif door.worth_waiting:
            lane.chosen = door.way.name
            break
        elif door.shunned:
            places.append(SetAside(door.way.public_id))
        else:
            doors.remove(door)
    return places
