"""The installation of the system tests, as operators run it: every daemon a process, two children a host."""

import asyncio
import json
import time

import aiohttp
import pytest

from tests.support.system import installation, system  # noqa: F401
from tests.support.waiting import eventually

SOURCES = {"a": "127.0.1.1", "b": "127.0.1.2"}


class Fleet:
    """Hosts behind one NAT, each with a source address of its own."""

    def __init__(self, installed):
        self.system = installed
        self.statds = []
        self.hosts = []
        installed.settings["mta"]["children"] = 2

    async def receiver(self, *addresses, **settings):
        nat = dict.fromkeys(SOURCES.values(), "nat")
        return await self.system.receiver(*addresses, **{"public_ids": nat, **settings})

    async def start(self, *rules, hosts="ab", standby=False, **settings):
        """Returns the hosts."""
        for _ in range(1 + standby):
            self.statds.append(await self.system.start_statd(process=True))
        await self.system.set_rules(*rules)
        return await asyncio.gather(*(self.add_host(name, **settings) for name in hosts))

    async def add_host(self, name, route="default", **settings):
        ip = {"address": SOURCES[name], "public_id": "nat", "helo": f"{name}.sender.test"}
        settings = {"routes": {route: {"ips": [ip]}}, **settings}
        host = await self.system.start_mta(name, process=True, **settings)
        self.hosts.append(host)
        await self.children(host)
        return host

    async def children(self, host):
        """Their process ids, once both are ready."""

        async def ready():
            rows = await self.system.sql("SELECT children FROM host WHERE name = $1", host.config.mta.name)
            pids = {child["pid"] for (row,) in rows for child in json.loads(row) if child["ready"]}
            return len(pids) == 2 and pids

        return await eventually(ready, 60, 0.2)

    async def recipients(self, state):
        rows = await self.system.sql("SELECT recipient FROM delivery WHERE state = $1", state)
        return {recipient for (recipient,) in rows}

    async def drained(self, timeout=60):
        async def nothing_left():
            return not await self.system.sql("SELECT FROM delivery WHERE state IN ('queued', 'sending')")

        await eventually(nothing_left, timeout, 0.5)

    @staticmethod
    async def sent_last_hour(statd):
        async with aiohttp.request("GET", f"http://{statd.config.statd.metrics}/metrics") as response:
            lines = (await response.text()).splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith("ecluse_messages_last_hour{"))

    @staticmethod
    def addresses(count, *domains):
        domains = domains or [f"d{number}.test" for number in range(8)]
        return [f"{number}@{domains[number % len(domains)]}" for number in range(count)]

    @staticmethod
    async def watch(receiver, start, end, since=None):
        """The arrivals between so many seconds after a moment: by default, that of the first."""
        since = since or (await eventually(lambda: receiver.arrivals))[0].mail_at
        await asyncio.sleep(since + end + 0.5 - time.monotonic())  # The last MAIL needs its dot.
        return [arrival for arrival in receiver.arrivals if start <= arrival.mail_at - since < end]

    @staticmethod
    async def silence(receiver, seconds):
        """Wait until mail has come, and then none for so long."""
        await eventually(lambda: receiver.arrivals)
        await eventually(lambda: time.monotonic() - receiver.arrivals[-1].dot_at > seconds, 120, 0.2)

    def check_logs(self):
        for running in self.statds + self.hosts:
            assert "Traceback" not in running.log


@pytest.fixture
def fleet(system):  # noqa: F811
    built = Fleet(system)
    yield built
    built.check_logs()


@pytest.fixture
async def fleet_with_own_postgres(own_postgres, tmp_path):
    async with installation(own_postgres.dsn(), tmp_path) as installed:
        built = Fleet(installed)
        yield built
        built.check_logs()
