"""Whether there is room for more mail: in the queue, and in what its tenant may send before it expires.

The ceiling keeps the disk from filling, which would stop the queue from draining too. Bulk mail
meets it first, so that there is still room for mail that someone is waiting for.

Both answers come from memory: figures that are refreshed every few seconds, plus what was admitted since.
So they can be off by what other hosts took in that time, and by a commit that was under way.
"""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ecluse.config import Config
from ecluse.db.connect import Link, Pool
from ecluse.limits.spec import Kind
from ecluse.messages import flow_message
from ecluse.statlink import NoLeader
from ecluse.terms import DEFAULT, Class, Flow, Path
from ecluse.v1.admin_pb2 import SnapshotRequest
from mta.coordinator import Coordinator
from mta.errors import Unavailable
from mta.intake.quota import GRAIN, Quota
from mta.intake.submission import Submission
from mta.status.budgets import Meter, read_ways

SHARE_OF_CEILING = {Class.TRANSACTIONAL: 1.0, Class.SEQUENCE: 0.95, Class.BULK: 0.9, Class.COLD: 0.9}
FOLLOWED_FOR = 60.0  # Seconds after its last submission for which a tenant's figures are kept fresh.
STATD_PATIENCE = 0.5

_QUEUED = "SELECT coalesce(sum(n), 0)::bigint FROM tallies WHERE state = 'queued'"
_OF_TENANTS = """
    SELECT tenant, class, date_bin(make_interval(secs => $2), greatest(at, now()), 'epoch'), sum(n)::bigint
    FROM tallies JOIN lane ON lane.id = lane
    WHERE state = 'queued' AND NOT retry AND tenant = ANY ($1) GROUP BY 1, 2, 3
"""


class _Lot(NamedTuple):
    tenant: str
    mail_class: Class
    route: str
    due_at: float
    expires_at: float


class Admission:
    def __init__(self, config: Config, pool: Pool, coordinator: Coordinator) -> None:
        self.config = config
        self._pool = pool
        self._link = Link(config)  # Those who wait for a count may be holding all of the pool's.
        self._coordinator = coordinator
        self._counted = 0
        self._admitted = 0  # Since the count began.
        self._quotas: dict[str, Quota] = {}
        self._turn = asyncio.Lock()

    async def refresh(self) -> None:
        before = self._admitted
        self._counted = await self._pool.fetchval(_QUEUED)
        self._admitted -= before
        stale = time.time() - FOLLOWED_FOR
        self._quotas = {tenant: quota for tenant, quota in self._quotas.items() if quota.asked_at > stale}
        async with self._turn:
            await self._update(list(self._quotas.values()))

    async def admit(self, submissions: Sequence[Submission], spans: Sequence[tuple[float, float]]) -> None:
        """Raise unless there is room for all. Each has a span: when it is due, and when it expires."""
        lots: dict[tuple[str, Class, str, float, float], int] = {}
        for one, (due_at, expires_at) in zip(submissions, spans, strict=True):
            lot = one.tenant, one.mail_class, one.route, due_at, expires_at
            lots[lot] = lots.get(lot, 0) + len(one.recipients)
        await self._weigh({_Lot(*lot): count for lot, count in lots.items()}, keep=True)

    async def check(
        self, tenant: str, mail_class: Class, route: str, count: int, due_at: float, expires_at: float
    ) -> None:
        """Raise what `admit` would for so many deliveries, and admit nothing."""
        await self._weigh({_Lot(tenant, mail_class, route, due_at, expires_at): count}, keep=False)

    async def close(self) -> None:
        await self._link.close()

    async def _weigh(self, lots: Mapping[_Lot, int], *, keep: bool) -> None:
        now = time.time()
        quotas = {lot.tenant: await self._quota(lot.tenant, lot.route, now) for lot in lots}
        # Nothing waits from here on, so two requests cannot take the same room.
        total = sum(lots.values())
        lowest = max((lot.mail_class for lot in lots), default=Class.TRANSACTIONAL)
        if self._counted + self._admitted + total > self.config.mta.max_queued * SHARE_OF_CEILING[lowest]:
            raise Unavailable(f"the queue is too full for more {lowest.label} mail (see mta.max_queued)")
        with contextlib.ExitStack() as undo:
            for (tenant, mail_class, _, due_at, expires_at), count in lots.items():
                quota = quotas[tenant]
                quota.check(mail_class, count, due_at, expires_at, now)
                quota.add(mail_class, due_at, count)
                undo.callback(quota.add, mail_class, due_at, -count)
            if keep:
                undo.pop_all()
                self._admitted += total

    async def _quota(self, tenant: str, route: str, now: float) -> Quota:
        quota = self._quotas.get(tenant) or self._quotas.setdefault(tenant, Quota(tenant))
        quota.asked_at = now
        if not self._is_current(quota, route):
            async with self._turn:
                if not self._is_current(quota, route):
                    await self._update([quota], route)
        return quota

    def _is_current(self, quota: Quota, route: str) -> bool:
        return route in quota.routes and quota.rules_version == self._coordinator.rules_version

    async def _update(self, quotas: Sequence[Quota], *new_routes: str) -> None:
        """Without statd, the last limits that it gave still hold. If it gave none, mail is accepted."""
        version = self._coordinator.rules_version
        if quotas and not self._coordinator.problem:
            with contextlib.suppress(NoLeader, TimeoutError):
                async with asyncio.timeout(STATD_PATIENCE):
                    await self._learn_limits(quotas, new_routes)
        if bound := {quota.tenant: quota for quota in quotas if quota.can_bind(self.config.mta.max_queued)}:
            await self._count(bound)
        for quota in quotas:
            quota.rules_version = version
            quota.routes.update(new_routes)

    async def _learn_limits(self, quotas: Sequence[Quota], new_routes: Sequence[str]) -> None:
        flows = [
            flow_message(Flow(path, "", quota.tenant, Class.BULK, retry=False))
            for quota in quotas
            for route in (*quota.routes, *new_routes)
            for path in self._paths(route)
        ]
        snapshot = await self._coordinator.link.snapshot(SnapshotRequest(flows=flows))
        meters: dict[str, Meter] = {}
        await read_ways(snapshot, meters)
        of_tenants = {meter.budget.key.key: meter for meter in meters.values() if meter.kind is Kind.TENANT}
        for quota in quotas:
            quota.learn(of_tenants.get(quota.tenant), time.time())

    def _paths(self, route: str) -> list[Path]:
        """A trusted tenant's ceiling follows the warm-up of its public ids."""
        ips = self.config.routes[route].ips if route in self.config.routes else ()
        return [Path(ip.public_id, "", "") for ip in ips] or [Path(DEFAULT, "", "", relay=route)]

    async def _count(self, quotas: Mapping[str, Quota]) -> None:
        before = {tenant: quota.queued.copy() for tenant, quota in quotas.items()}
        counted = {tenant: Counter[tuple[Class, float]]() for tenant in quotas}
        for tenant, mail_class, due_at, count in await self._link.fetch(_OF_TENANTS, list(quotas), GRAIN):
            counted[tenant][Class(mail_class), due_at] = count
        for tenant, quota in quotas.items():
            quota.queued = counted[tenant] + (quota.queued - before[tenant])
