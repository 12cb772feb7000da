"""Crashes, stops and freezes of real processes, against the times that the docs promise."""

import asyncio
import contextlib
import itertools
import os
import signal
import time
from pathlib import Path

import asyncpg
import pytest

from eclusectl.demo.receiver import STALL, Limits
from tests.support.system import ROOMY, message
from tests.support.waiting import eventually

pytestmark = pytest.mark.acceptance


def longest_silence(receiver):
    """Its start and its end."""
    times = sorted(arrival.mail_at for arrival in receiver.arrivals)
    return max(itertools.pairwise(times), key=lambda pair: pair[1] - pair[0])


async def check_nothing_lost(fleet, receiver, recipients):
    """Returns the number of interrupted deliveries."""
    interrupted = await fleet.recipients("interrupted")
    assert set(receiver.recipients()) | interrupted == set(recipients)
    assert not receiver.duplicates() and not receiver.violations
    return len(interrupted)


@pytest.mark.parametrize("ledger", ["kept", "emptied"])
@pytest.mark.parametrize("successor", ["restart", "standby"])
async def test_sending_statistics_and_the_cap_come_back_after_statd_is_killed(fleet, successor, ledger):
    receiver = await fleet.receiver(limits=Limits(connections=4, rates={60: 700, 3600: 300}))
    rule = ROOMY | {"per_minute": 600, "per_hour": 300, "reserve": "0%"}
    a, _ = await fleet.start(rule, standby=successor == "standby")
    await a.send(*fleet.addresses(500))
    await eventually(lambda: len(receiver.arrivals) >= 150)
    fleet.statds[0].daemon.kill()
    killed, before = time.monotonic(), len(receiver.arrivals)
    if ledger == "emptied":
        await fleet.system.sql("TRUNCATE statd.ledger")
    if successor == "restart":
        fleet.statds[0].launch()
    await eventually(lambda: len(receiver.arrivals) >= 200)
    recalled = await fleet.sent_last_hour(fleet.statds[-1])
    resumed = longest_silence(receiver)[1] - killed
    await fleet.silence(receiver, 10)

    total, counted = len(receiver.arrivals), await fleet.sent_last_hour(fleet.statds[-1])
    print(f"resumed after {resumed:.1f} s; {total} sent under a cap of 300, and statd counts {counted:.0f}")
    assert 0 < resumed <= 10
    assert recalled >= before and counted == total
    assert not receiver.violations and not receiver.duplicates()
    assert total >= 0.95 * 300


async def test_an_hourly_cap_holds_when_every_process_is_killed_together(fleet):
    receiver = await fleet.receiver(limits=Limits(connections=4, rates={3600: 2000}))
    (a,) = await fleet.start(ROOMY | {"per_minute": 3000, "per_hour": 2000}, hosts="a")
    children = await fleet.children(a)
    await a.send(*fleet.addresses(2500))
    await eventually(lambda: len(receiver.arrivals) >= 900)
    (statd,) = fleet.statds
    for pid in (*children, a.daemon.pid, statd.daemon.pid):
        os.kill(pid, signal.SIGKILL)
    killed = time.monotonic()
    await eventually(lambda: not a.daemon.running and not statd.daemon.running)
    statd.launch()
    await a.start()
    await eventually(lambda: len(receiver.arrivals) >= 1200, 60)
    resumed = longest_silence(receiver)[1] - killed
    await fleet.silence(receiver, 10)
    bulk = len(receiver.arrivals)
    await a.send(*fleet.addresses(300, "codes.test"), **{"class": "transactional"})
    await eventually(lambda: len(receiver.arrivals) > bulk)
    await fleet.silence(receiver, 5)

    print(f"resumed after {resumed:.1f} s; bulk {bulk} of 1,800; in all {len(receiver.arrivals)} of 2,000")
    assert 0.97 * 1800 <= bulk <= 1800
    assert len(receiver.arrivals) >= bulk + 200
    assert not receiver.violations and not receiver.duplicates()


async def test_a_stop_waits_for_slow_servers_but_never_beyond_twenty_seconds(fleet):
    steps = {"slow@d.test": "stored", "mute@d.test": "stored", "early@d.test": "rcpt"}
    reached, answering = set(), asyncio.Event()

    async def script(step, _, recipient):
        if steps.get(recipient) != step:
            return None
        reached.add(recipient)
        if recipient != "slow@d.test":
            return STALL
        await answering.wait()
        return None

    fleet.system.names.add("dumb.test", "MX", "10 mx.dumb.test")
    fleet.system.names.add("mx.dumb.test", "A", "127.0.0.3")
    dumb = await fleet.receiver("127.0.0.3", script=lambda *_: STALL)
    await fleet.receiver(script=script)
    (a,) = await fleet.start(ROOMY, hosts="a")
    await a.send(*steps, "ungreeted@dumb.test")
    await eventually(lambda: reached == steps.keys() and dumb.connections)
    asyncio.get_running_loop().call_later(17, answering.set)
    asked = time.monotonic()
    status = await a.stop()
    took = time.monotonic() - asked

    print(f"stopped after {took:.1f} s")
    assert status == 0 and took <= 20
    assert await fleet.recipients("delivered") == {"slow@d.test"}
    assert await fleet.recipients("interrupted") == {"mute@d.test"}
    assert await fleet.recipients("queued") == {"early@d.test", "ungreeted@dumb.test"}
    assert not await fleet.system.sql("SELECT FROM waiting WHERE attempts > 0")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
async def test_a_restart_during_a_campaign_skips_nobody(fleet, number):
    receiver = await fleet.receiver(limits=Limits(connections=4), delay=0.2)
    (a,) = await fleet.start(ROOMY, hosts="a")
    campaign = {"name": "spring", "from": "news@sender.test", "subject": "Hello", "text": "Hello"}
    path = f"/v1/campaigns/{(await a.post('/v1/campaigns', campaign))['id']}"
    await a.post(f"{path}/recipients", [{"to": to} for to in fleet.addresses(200)])
    await eventually(lambda: len(receiver.arrivals) >= 50)
    await asyncio.to_thread(a.daemon.stop, number)
    before = len(receiver.arrivals)
    await a.start()
    await fleet.drained()

    counts = (await a.get(path))["counts"]
    interrupted = await check_nothing_lost(fleet, receiver, fleet.addresses(200))
    print(f"{before} before the restart; in the end {counts['delivered']}, and {interrupted} interrupted")
    assert before < 200 and (counts["delivered"], counts["interrupted"]) == (200 - interrupted, interrupted)
    assert interrupted <= (0 if number == signal.SIGTERM else 4)


async def test_a_rolling_restart_loses_nothing_and_refuses_nothing(fleet):
    receiver = await fleet.receiver(limits=Limits(connections=4, rates={60: 1400}), delay=0.1)
    hosts = await fleet.start(ROOMY | {"per_minute": 1200}, standby=True)
    up, balancer = list(hosts), asyncio.Lock()
    accepted, finished = [], asyncio.Event()

    async def submit():
        for number in itertools.takewhile(lambda _: not finished.is_set(), itertools.count()):
            recipients = [f"{number}-{each}" for each in fleet.addresses(4)]
            async with balancer:
                await up[number % len(up)].send(*recipients)
            accepted.extend(recipients)
            await asyncio.sleep(0.2)

    async def mail_flows():
        enough = len(receiver.arrivals) + 100
        await eventually(lambda: len(receiver.arrivals) >= enough)

    async with asyncio.TaskGroup() as group:
        group.create_task(submit())
        await mail_flows()
        for statd in fleet.statds:
            assert await statd.stop() == 0
            statd.launch()
            await mail_flows()
        for host in hosts:
            async with balancer:
                up.remove(host)
            assert await host.stop() == 0
            await host.start()
            up.append(host)
            await mail_flows()
        finished.set()
    await fleet.drained()

    start, end = longest_silence(receiver)
    print(f"{len(accepted)} accepted, {len(receiver.arrivals)} arrived; longest silence {end - start:.1f} s")
    assert await check_nothing_lost(fleet, receiver, accepted) == 0
    assert end - start <= 10


@contextlib.asynccontextmanager
async def frozen(postgres):
    os.kill(postgres.pid, signal.SIGSTOP)  # First, so that it starts no more.
    backends = Path(f"/proc/{postgres.pid}/task/{postgres.pid}/children").read_text().split()
    try:
        for pid in backends:
            os.kill(int(pid), signal.SIGSTOP)
        yield
    finally:
        for pid in (*backends, postgres.pid):
            os.kill(int(pid), signal.SIGCONT)


@contextlib.asynccontextmanager
async def slow(postgres):
    """It answers, but no write to the queue ends."""
    connection = await asyncpg.connect(postgres.dsn())
    try:
        await connection.execute("BEGIN; LOCK sending IN SHARE MODE; LOCK content IN SHARE MODE")
        yield
    finally:
        await connection.close()


@pytest.mark.parametrize("trouble", [frozen, slow])
async def test_a_database_that_does_not_answer_gives_503_and_all_resumes(
    fleet_with_own_postgres, own_postgres, trouble
):
    fleet = fleet_with_own_postgres
    receiver = await fleet.receiver(limits=Limits(connections=4), delay=0.05)
    a, b = await fleet.start(ROOMY | {"per_minute": 1200})
    recipients = fleet.addresses(600)
    await a.send(*recipients)
    await eventually(lambda: len(receiver.arrivals) >= 250)
    plain, keyed = message("refused@d.test"), message("keyed@d.test", idempotency_key="once")
    await b.send("warm@d.test")  # So that its connections are open when the trouble begins.
    async with trouble(own_postgres):
        began, before = time.monotonic(), len(receiver.arrivals)
        requests = (b.request("POST", "/v1/messages", body) for body in (plain, keyed))
        answers = await asyncio.wait_for(asyncio.gather(*requests), 45)
        refused = time.monotonic() - began
        await asyncio.sleep(began + 30 - time.monotonic())  # Beyond every lease.
        meanwhile = len(receiver.arrivals) - before
    ended = time.monotonic()
    await eventually(lambda: len(receiver.arrivals) > before + 50, 60)
    resumed = time.monotonic() - ended
    await b.post("/v1/messages", keyed)
    await fleet.drained()

    print(f"refused within {refused:.1f} s; {meanwhile} arrived meanwhile; 50 more {resumed:.1f} s after")
    assert all(status == 503 and "database" in answer["error"] for status, answer in answers)
    assert meanwhile <= 4  # One for each connection, whose mark was stored already.
    assert "refused@d.test" not in receiver.recipients()
    assert await check_nothing_lost(fleet, receiver, [*recipients, "warm@d.test", "keyed@d.test"]) == 0


async def test_a_frozen_child_is_killed_and_replaced(fleet):
    receiver = await fleet.receiver(limits=Limits(connections=4), delay=0.1)
    (a,) = await fleet.start(ROOMY, hosts="a")
    children = await fleet.children(a)
    await a.send(*fleet.addresses(300))
    await eventually(lambda: len(receiver.arrivals) >= 50)
    for pid in children:
        os.kill(pid, signal.SIGSTOP)
    stopped = time.monotonic()
    await fleet.drained()

    resumed = longest_silence(receiver)[1] - stopped
    interrupted = await check_nothing_lost(fleet, receiver, fleet.addresses(300))
    print(f"resumed after {resumed:.1f} s, with {interrupted} interrupted")
    assert resumed < 30 and interrupted <= 4  # A slot that was not given back is kept for 30 s.
    assert not children & await fleet.children(a)
    assert not any(Path(f"/proc/{pid}").exists() for pid in children)
    assert not await fleet.system.sql("SELECT FROM delivery WHERE attempts > 1")
