"""Traffic for a demo that is left running: enough of everything for each view to have something to show."""

import asyncio
import contextlib
import itertools
import random
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ecluse.terms import DEFAULT, EcluseError
from ecluse.values import Secret
from eclusectl.demo import cast
from eclusectl.demo.installation import Installation
from eclusectl.demo.providers import HOUR, Internet, Provider
from eclusectl.demo.receiver import Visit

TENANTS = ("shop", "gazette")
CLASSES = ("bulk", "sequence", "transactional")
REFUSALS = {  # By reply, the share of recipients who get it.
    b"550 5.1.1 The email account that you tried to reach does not exist": 0.012,
    b"452 4.2.2 The recipient's mailbox is full": 0.004,
    b"450 4.2.0 Greylisted, please try again later": 0.004,
    b"554 5.7.1 Message rejected because of its content": 0.001,
}


class Stream(NamedTuple):
    """So many messages to each of these providers, every so many seconds."""

    tenant: str
    mail_class: str
    subject: str
    providers: Sequence[Provider]
    size: int
    every: int
    route: str = DEFAULT


BIG = (cast.GMAIL, cast.YAHOO, cast.OUTLOOK, cast.ORANGE)
STREAMS = (
    Stream("shop", "transactional", "Your order has shipped", BIG, 1, every=3),
    Stream("shop", "transactional", "Your sign-in code", [cast.GMAIL], 1, every=2, route=cast.RELAY_ROUTE),
    Stream("shop", "sequence", "Getting started", [cast.GMAIL, cast.YAHOO], 3, every=1),
    Stream("shop", "bulk", "This week's offers", [cast.GMAIL, cast.YAHOO, cast.ORANGE], 900, every=120),
    Stream("gazette", "bulk", "The morning edition", [cast.OUTLOOK, cast.GMAIL], 1200, every=300),
    Stream("gazette", "bulk", "The evening edition", [cast.LA_POSTE], 150, every=3600),
)


class Practice:
    def __init__(self, installation: Installation, internet: Internet) -> None:
        self._installation = installation
        self._internet = internet
        self._numbers = itertools.count(1_000_000)  # Beyond the trial's.
        self._keys: dict[str, Secret] = {}

    async def set_up(self) -> dict[str, object]:
        """Start the relay, and return its route."""
        relay = {"host": await self._internet.add(cast.RELAY), "port": self._internet.port, "tls": "none"}
        return {cast.RELAY_ROUTE: {"relay": relay}}

    async def run(self, on_ready: Callable[[], None]) -> None:
        """Send until cancelled."""
        await self._prepare()
        for second in itertools.count():
            for node in self._installation.nodes:
                if not node.running:  # The visitor is welcome to kill one.
                    await self._installation.in_parent(node.start)
            for stream in STREAMS:
                if second % stream.every == 0:
                    with contextlib.suppress(EcluseError):  # The visitor may have revoked a key, say.
                        await self._submit(stream)
            for receiver in self._internet.receivers.values():
                receiver.forget(time.monotonic() - HOUR)
            if second == 0:
                on_ready()
            await asyncio.sleep(1)

    async def _prepare(self) -> None:
        mta = self._installation.mtas[0]
        await self._internet.add(cast.OUTLOOK)
        for provider, receiver in self._internet.receivers.items():
            receiver.script = _refuse_some if provider.domains else None
        rules = [provider.rule for provider in self._internet.receivers]
        await mta.apply_rules([*rules, {"tenant": TENANTS, "per_day": 5_000_000}])
        for tenant in TENANTS:
            rights = {"domains": [f"{tenant}.example"], "classes": CLASSES, "routes": list(mta.config.routes)}
            made = await mta.call("/v1/keys", {"name": tenant, "tenant": tenant, **rights})
            self._keys[tenant] = Secret(made["token"])

    async def _submit(self, stream: Stream) -> None:
        messages = [
            {
                "from": f"hello@{stream.tenant}.example",
                "to": [provider.recipient(number)],
                "subject": stream.subject,
                "text": "This is practice mail.\n",
                "class": stream.mail_class,
                "route": stream.route,
            }
            for provider in stream.providers
            for number in itertools.islice(self._numbers, stream.size)
        ]
        await random.choice(self._installation.mtas).submit(messages, self._keys[stream.tenant])


def _refuse_some(step: str, _: Visit, __: str) -> bytes | None:
    if step != "rcpt":
        return None
    return random.choices([*REFUSALS, None], [*REFUSALS.values(), 1 - sum(REFUSALS.values())])[0]
