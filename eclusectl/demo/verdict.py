"""Whether the promises were kept, judged by what the receivers saw."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from eclusectl.demo.providers import HOUR, MINUTE, SHORT_SPAN, Provider
from eclusectl.demo.tally import Tally

SPANS = {SHORT_SPAN: f"any {SHORT_SPAN:.0f} s", MINUTE: "any minute", HOUR: "any hour"}


class Check(NamedTuple):
    what: str
    allowed: int
    seen: int

    @property
    def held(self) -> bool:
        return self.seen <= self.allowed


def check_limits(provider: Provider, tally: Tally) -> list[Check]:
    """Each limit beside the most that the sender attempted: being refused is not keeping to a limit."""
    one_more = any(violation.limit == "messages_per_connection" for violation in tally.violations)
    return [
        Check("connections at once", provider.connections, tally.peak_connections()),
        Check(
            "messages a connection", provider.messages_per_connection, tally.most_per_connection() + one_more
        ),
        *(
            Check(f"messages in {SPANS[span]}", most, tally.most_offered_in(span))
            for span, most in provider.limits.rates.items()
            if span in SPANS
        ),
    ]


class Account(NamedTuple):
    """What became of the accepted messages, each of which has a recipient of its own."""

    accepted: int
    arrived: int
    waiting: int
    interrupted: int  # And did not arrive.
    lost: int
    duplicates: int


def account_for(accepted: Collection[str], arrivals: Iterable[str], states: Mapping[str, str]) -> Account:
    """`states` is what Écluse says of the recipients whose mail has not arrived."""
    copies = Counter(arrivals)
    missing = Counter(states.get(recipient) for recipient in accepted if recipient not in copies)
    waiting, interrupted = missing["queued"] + missing["sending"], missing["interrupted"]
    arrived = len(accepted) - missing.total()
    return Account(
        accepted=len(accepted),
        arrived=arrived,
        waiting=waiting,
        interrupted=interrupted,
        lost=missing.total() - waiting - interrupted,
        duplicates=copies.total() - arrived,
    )
