"""A long run, quarter by quarter, with what it takes to tell a drift of ours from one of the machine."""

import random
import statistics
import time

import uvloop

from bench import installation, lab, load
from bench.alone import megabytes
from bench.installation import open_road
from bench.paired import BATCH, KB
from ecluse.db.connect import connect

TURNS = 11
SIZES = """
    SELECT sum(pg_total_relation_size(name))::float8, pg_database_size(current_database())
    FROM unnest(ARRAY['waiting', 'sending', 'tally', 'tally_delta']::regclass[]) AS name
"""


def soak(scale):
    """20 minutes at full speed, with 20,000 to 40,000 queued, each message to a new address"""
    chance = random.Random(1)
    with installation.running(open_road()) as aged:
        with lab.sink():
            quarters = [_quarter(aged, 300 * scale, chance) for _ in range(4)]
            lab.wait_until(lambda: _count(aged, "queued") + _count(aged, "sending") == 0)
        with installation.running(open_road(), second=True) as new:
            turns = [[_turn(each, int(30_000 * scale), chance) for each in (aged, new)] for _ in range(TURNS)]
    aged_seconds, new_seconds = map(sum, zip(*turns[1:], strict=True))  # The first warms the new one up.
    return {
        "the last quarter's rate, % of the first's": 100 * quarters[-1]["a second"] / quarters[0]["a second"],
        "the rate afterwards, % of a new installation's": 100 * new_seconds / aged_seconds,
    } | {
        f"quarter {number}, {name}": quarter[name]
        for name in quarters[0]
        for number, quarter in enumerate(quarters, 1)
    }


def _quarter(ecluse, seconds, chance):
    started, delivered, before, loops = time.monotonic(), _count(ecluse, "delivered"), ecluse.usage(), []
    while time.monotonic() < started + seconds:
        loops.append(_fixed_loop())
        if _count(ecluse, "queued") < 30_000:
            load.post(_requests(10_000, chance), 2)
        else:
            time.sleep(1)
    sent, elapsed = _count(ecluse, "delivered") - delivered, time.monotonic() - started
    spent = {kind: cpu / sent * 1e6 for kind, cpu in ecluse.cpu_since(before).items()}
    queue, database = uvloop.run(_sizes(ecluse.config))
    return {
        "a second": sent / elapsed,
        "µs a message: postgres": spent.pop("postgres"),
        "µs a message: our processes": sum(spent.values()),
        "ms for a fixed loop": statistics.mean(loops) * 1000,
        "MB of memory": megabytes(ecluse),
        "MB of queue tables": queue / 2**20,
        "bytes of database a message": database / (delivered + sent),
    }


def _turn(ecluse, count, chance):
    """Seconds for so many messages. Short turns give two installations the same machine."""
    requests = _requests(count, chance)
    with lab.sink(count) as server:
        return lab.timed(server, lambda: load.post(requests, 2, ecluse.config.mta.http.port))[0]


def _requests(count, chance):
    """To addresses in no order, which is the worst for the history's index of them."""
    return load.http_requests(
        [f"{chance.getrandbits(48):x}@{lab.DOMAIN}" for _ in range(count)], 4 * KB, BATCH
    )


def _count(ecluse, state):
    return ecluse.client.get("/v1/status")["counts"][state]


def _fixed_loop():
    """The CPU time of work that never changes: a virtual machine's speed varies with its neighbours."""
    started = time.thread_time()
    sum(number * number for number in range(100_000))
    return time.thread_time() - started


async def _sizes(config):
    connection = await connect(config)
    sizes = await connection.fetchrow(SIZES)
    await connection.close()
    return sizes
