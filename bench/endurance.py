"""A long run, quarter by quarter, with what it takes to tell a drift of ours from one of the machine."""

import random
import statistics
import time

import uvloop

from bench import installation, lab, load
from bench.alone import megabytes
from bench.paired import BATCH, KB
from ecluse.db.connect import connect

SIZES = """
    SELECT sum(pg_total_relation_size(name))::float8, pg_database_size(current_database())
    FROM unnest(ARRAY['waiting', 'sending', 'tally', 'tally_delta']::regclass[]) AS name
"""


def soak(scale):
    """20 minutes at full speed, with 20,000 to 40,000 queued, each message to a new address"""
    with installation.running(installation.open_road()) as ecluse, lab.sink():
        chance = random.Random(1)
        quarters = [_quarter(ecluse, 300 * scale, chance) for _ in range(4)]
    rates = [quarter["a second"] for quarter in quarters]
    return {"the last quarter's rate, % of the first's": 100 * rates[-1] / rates[0]} | {
        f"quarter {number}, {name}": quarter[name]
        for name in quarters[0]
        for number, quarter in enumerate(quarters, 1)
    }


def _quarter(ecluse, seconds, chance):
    def count(state):
        return ecluse.client.get("/v1/status")["counts"][state]

    started, delivered, before, loops = time.monotonic(), count("delivered"), ecluse.usage(), []
    while time.monotonic() < started + seconds:
        loops.append(_fixed_loop())
        if count("queued") < 30_000:
            # In no order, which is the worst for the history's index of addresses.
            addresses = [f"{chance.getrandbits(48):x}@{lab.DOMAIN}" for _ in range(10_000)]
            load.post(load.http_requests(addresses, 4 * KB, BATCH), 2)
        else:
            time.sleep(1)
    sent, elapsed = count("delivered") - delivered, time.monotonic() - started
    spent = {kind: (cpu - before[kind][0]) / sent * 1e6 for kind, (cpu, _) in ecluse.usage().items()}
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
