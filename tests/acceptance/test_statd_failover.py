"""statd as real processes, with its real lease, against the times that the docs promise."""

import contextlib
import os
import signal
import socket
import time
from asyncio import sleep
from pathlib import Path

import pytest

from ecluse.config import load
from ecluse.statlink import NoLeader, StatLink
from eclusectl.up import Daemon
from tests.statd.running import Child, commit, leads, setting
from tests.support.waiting import eventually

pytestmark = pytest.mark.acceptance


@pytest.fixture
def pair(dsn, tmp_path, free_port):
    """Two statds that are not started yet, each with its config."""
    servers = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    daemons = []
    for number, listen in enumerate(servers):
        file = tmp_path / f"{number}.yaml"
        file.write_text(
            f"data_dir: data\ndatabase: {dsn}\nmta: {{stat_servers: {servers}}}\n"
            f"statd: {{listen: '{listen}', metrics: '127.0.0.1:{free_port()}'}}\n"
        )
        daemons.append((Daemon("statd", file, log_file=tmp_path / f"{number}.log"), load(file)))
    yield daemons
    for daemon, _ in daemons:
        daemon.kill()


async def sends(link):
    with contextlib.suppress(NoLeader):
        async with Child.connected(link) as child:
            return await child.deliver() is None


@pytest.mark.parametrize(
    ("number", "standby", "within"),
    [
        (signal.SIGKILL, True, 10),
        (signal.SIGKILL, False, 10),
        (signal.SIGSTOP, True, 10),
        (signal.SIGTERM, True, 4),
    ],
)
async def test_sending_resumes_and_the_cap_still_holds(pair, number, standby, within):
    (first, config), (second, _) = pair
    first.start()
    await eventually(lambda: leads(config))
    if standby:
        second.start()
        await eventually(lambda: "on standby" in second.log_file.read_text())
    async with StatLink(config) as link:
        await commit(link, setting(domain="example.test", per_day=2, reserve=0))
        assert await sends(link)
        first.send_signal(number)
        struck = time.monotonic()
        if not standby:
            first.kill()
            first.start()
        link.forget_leader()
        await eventually(lambda: sends(link))
        print(f"resumed after {time.monotonic() - struck:.1f} s")
        assert time.monotonic() - struck < within
        if number == signal.SIGSTOP:
            first.send_signal(signal.SIGCONT)
            await eventually(lambda: "taken the lead" in first.log_file.read_text())
        assert not await sends(link)
    assert "Traceback" not in first.log_file.read_text()


async def test_an_idle_leader_uses_under_a_hundredth_of_a_core(pair):
    def cpu_seconds():
        fields = Path(f"/proc/{daemon.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    daemon, config = pair[0]
    daemon.start()
    await eventually(lambda: leads(config))
    async with StatLink(config) as link, Child.connected(link), contextlib.aclosing(link.watch()) as watch:
        await anext(watch)
        before = cpu_seconds()
        await sleep(10)
        print(f"{cpu_seconds() - before:.2f} s of CPU in 10 s")
        assert cpu_seconds() - before < 0.1
    assert daemon.stop() == 0


@pytest.mark.parametrize("port", ["listen", "metrics"])
async def test_a_taken_port_gives_one_line(pair, port):
    daemon, config = pair[0]
    endpoint = getattr(config.statd, port)
    with socket.create_server(endpoint):
        daemon.start()
        await eventually(lambda: not daemon.running)
    (line,) = daemon.log_file.read_text().splitlines()
    assert f"cannot listen on {endpoint}" in line
    assert daemon.stop() == 1
