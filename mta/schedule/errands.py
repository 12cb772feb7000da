"""The I/O that the planner asks for between rounds: lookups, the terms of paths, and notes on lanes."""

import asyncio
import time
from collections.abc import Callable

from ecluse.daemon import every
from ecluse.db.connect import Pool
from ecluse.db.queue import columns
from mta.coordinator import Coordinator
from mta.routing.resolver import Resolver
from mta.schedule.lanes import Lane
from mta.schedule.lookout import Lookout
from mta.schedule.planner import SWEEP_EVERY, Planner

MOST_LOOKUPS = 1000
SLOW_LOOKUP = 0.5  # Seconds after which a lookup stops counting, so that dead domains delay no other.
HELD_AHEAD = 1.5 * SWEEP_EVERY  # A hold is vouched for until the next sweep, in case it is lifted early.

_NOTE = """
    UPDATE lane
    SET held_until = coalesce(note.held_until,
                              CASE WHEN lane.held_until > now() THEN now() ELSE lane.held_until END),
        wait_reason = note.reason, wait_detail = note.detail, wait_until = note.until
    FROM unnest($1::bigint[], $2::timestamptz[], $3::text[], $4::text[], $5::timestamptz[])
        AS note (lane, held_until, reason, detail, until)
    WHERE lane.id = note.lane
"""


class Errands:
    def __init__(
        self,
        planner: Planner,
        resolver: Resolver,
        coordinator: Coordinator,
        pool: Pool,
        nudge: Callable[[], None],
    ) -> None:
        self._planner = planner
        self._resolver = resolver
        self._coordinator = coordinator
        self._pool = pool
        self._nudge = nudge
        self._lookups_wanted = asyncio.Event()
        self._terms_wanted = asyncio.Event()

    def check(self) -> None:
        """Call after each round."""
        if self._planner.unresolved:
            self._lookups_wanted.set()
        if self._planner.unknown_paths:
            self._terms_wanted.set()

    async def run(self, lookout: Lookout) -> None:
        await asyncio.gather(
            self._resolve(), self._learn_terms(), every(0.5, self._note), self._sweep(lookout)
        )

    async def _resolve(self) -> None:
        places = asyncio.Semaphore(MOST_LOOKUPS)
        async with asyncio.TaskGroup() as lookups:
            while await self._lookups_wanted.wait():
                self._lookups_wanted.clear()
                while self._planner.unresolved:
                    await places.acquire()
                    lookups.create_task(self._look_up(self._planner.unresolved.pop(), places))

    async def _look_up(self, lane: Lane, places: asyncio.Semaphore) -> None:
        loop = asyncio.get_running_loop()
        slow = loop.create_future()
        slow.add_done_callback(lambda _: places.release())
        timer = loop.call_later(SLOW_LOOKUP, slow.cancel)
        exchangers = await self._resolver.lookup(lane.key.domain)
        timer.cancel()
        slow.cancel()
        self._planner.resolved(lane, exchangers, time.time())
        self._nudge()

    async def _learn_terms(self) -> None:
        while await self._terms_wanted.wait():
            self._terms_wanted.clear()
            paths = list(self._planner.unknown_paths)
            self._planner.learned(zip(paths, await self._coordinator.terms(paths), strict=True))
            self._nudge()

    async def _note(self) -> None:
        notes, self._planner.notes = self._planner.notes, {}
        if notes:
            horizon = time.time() + HELD_AHEAD
            rows = [
                (lane, min(wait.until, horizon) if wait.holds else None, wait.reason, wait.detail, wait.until)
                for lane, wait in sorted(notes.items())
            ]
            await self._pool.execute(_NOTE, *columns(rows, 5))

    async def _sweep(self, lookout: Lookout) -> None:
        while True:
            since = time.time()
            await asyncio.sleep(SWEEP_EVERY)
            self._planner.sweep(since, time.time())
            lookout.want_survey()
