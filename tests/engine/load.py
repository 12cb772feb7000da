"""How fast the engine grants, and in how much memory, with no I/O around it.

python -m tests.engine.load [TOKENS_IN_A_BATCH]
"""

import resource
import sys
import time

from ecluse.v1.stat_pb2 import FromChild, Hello
from statd.engine.core import Engine
from statd.rules.match import Rulebook
from statd.rules.model import Rule

SESSIONS, FLOWS = 500, 200  # Each flow has a domain, and so a budget, of its own.
FLOWS_IN_A_MESSAGE = 10
RULES = [Rule(domain="*", per_hour=100_000), Rule(mx="*", max_connections=10)]


def exchange(engine, session, message, now):
    """Return the tokens granted, once every write is committed."""
    engine.lead_until(now + 5)
    engine.receive(session, FromChild.FromString(message), now)
    tokens = 0
    while True:
        messages, _, write = engine.poll(now)
        for _, answer in messages:
            answer.SerializeToString()
            tokens += sum(grant.tokens for grant in answer.grants)
        if not write:
            return tokens
        engine.written(now)


def introduction(number):
    message = FromChild(clock=0)
    path = message.paths.add(id=1).path
    path.public_id, path.mx, path.address = (
        "203.0.113.7",
        f"mx{number}.test",
        f"10.0.{number // 250}.{number % 250}",
    )
    for flow in range(FLOWS):
        message.flows.add(id=flow, path=1, domain=f"d{number}-{flow}.test", tenant="default", mail_class=2)
        message.asks.add(id=flow, flow=flow, tokens=1, slot=flow == 0)
    return message.SerializeToString()


def refill(flows, spent, batch):
    message = FromChild(clock=0)
    for flow in flows:
        message.settled.add(flow=flow, spent=spent, delivered=spent)
        message.asks.add(id=FLOWS + flow, flow=flow, tokens=batch)
    return message.SerializeToString()


def main(batch=50):
    now = 1_799_020_800.0
    engine = Engine(Rulebook(RULES), now - 20)
    sessions = [engine.open(Hello(host=f"host-{n // 10}", child=str(n)), now) for n in range(SESSIONS)]
    began = time.process_time()
    asks = sum(exchange(engine, session, introduction(n), now) for n, session in enumerate(sessions))
    each = (time.process_time() - began) / asks
    print(f"{engine.budget_count:,} budgets; a first ask takes {each * 1e6:.0f} µs")
    began, tokens = time.process_time(), 0
    for spent in (1, batch):
        for first in range(0, FLOWS, FLOWS_IN_A_MESSAGE):
            message = refill(range(first, first + FLOWS_IN_A_MESSAGE), spent, batch)
            now += 0.5
            tokens += sum(exchange(engine, session, message, now) for session in sessions)
    print(f"{tokens / (time.process_time() - began):,.0f} tokens a second of CPU, in batches of {batch}")
    print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
