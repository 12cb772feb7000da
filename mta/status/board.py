"""The status, computed once for every interface."""

from ecluse.db.connect import Pool
from mta.coordinator import Coordinator
from mta.routing.resolver import Resolver
from mta.schedule.traffic import Traffic


class Board:
    def __init__(self, pool: Pool, coordinator: Coordinator, resolver: Resolver, traffic: Traffic) -> None:
        self._pool = pool
