"""Stand-ins for mailbox providers: the rule that Écluse is given, and what the receiver holds it to."""

import contextlib
import ssl
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from eclusectl import certs
from eclusectl.demo.nameserver import NameServer
from eclusectl.demo.receiver import Limits, Receiver
from eclusectl.ports import free_port

MINUTE, HOUR = 60.0, 3600.0
BUCKET = 10.0  # Seconds of the pace that may leave at once.
IN_HAND = 2.0  # Seconds for which a token may be held before it is used.
SHORT_SPAN = 15.0  # Long enough that twice the pace exceeds the pace, the bucket and what is in hand.
BUSY = 0.2  # The share of its connections that the pace fills. More, and slowness could hide a fast sender.


@dataclass(frozen=True)
class Provider:
    name: str
    target: tuple[str, str]  # The kind and the pattern of its rule.
    mx: str
    domains: tuple[str, ...]
    connections: int
    messages_per_connection: int
    per_minute: int
    per_hour: int | None = None

    @property
    def pace(self) -> float:
        return self.per_minute / MINUTE

    @property
    def rule(self) -> dict[str, object]:
        cap = {"per_hour": self.per_hour, "reserve": "0%"} if self.per_hour else {}
        kind, pattern = self.target
        return {
            kind: pattern,
            "max_connections": self.connections,
            "max_messages_per_connection": self.messages_per_connection,
            "per_minute": self.per_minute,
            **cap,
        }

    @property
    def limits(self) -> Limits:
        # A connection's first token is spent when it dials, so its message may come any time later.
        rates = {
            span: int(self.pace * (span + BUCKET + IN_HAND)) + self.connections for span in (1, SHORT_SPAN)
        }
        rates[MINUTE] = int(self.pace * (MINUTE + BUCKET))
        if self.per_hour:
            rates[HOUR] = self.per_hour
        return Limits(self.connections, self.messages_per_connection, rates)

    def recipient(self, number: int) -> str:
        return f"reader{number}@{self.domains[number % len(self.domains)]}"


class Internet:
    """All that the mtas can reach: a name server, and a receiver for each provider, at `network`.x."""

    def __init__(self, folder: Path, network: str, public_ids: Mapping[str, str]) -> None:
        self.names = NameServer(f"{network}.1")
        self.port = free_port()
        self.receivers: dict[Provider, Receiver] = {}
        self._folder = folder / "receivers"
        self._network = network
        self._public_ids = public_ids

    @property
    def settings(self) -> dict[str, object]:
        """What an mta's configuration needs to send here, and nowhere else."""
        smtp = {"port": self.port, "allow_private_mx": True, "ca_file": str(self._folder / "ca.pem")}
        return {"dns": {"nameservers": [str(self.names.endpoint)]}, "smtp": smtp}

    @contextlib.asynccontextmanager
    async def serving(self, providers: Iterable[Provider]) -> AsyncIterator[None]:
        async with self.names:
            try:
                for provider in providers:
                    await self.add(provider)
                yield
            finally:
                for receiver in self.receivers.values():
                    await receiver.close()

    async def add(self, provider: Provider) -> str:
        """Return its address."""
        address = f"{self._network}.{101 + len(self.receivers)}"
        files = certs.issue(self._folder, [provider.mx], provider.mx)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(str(files.cert_file), files.key_file)
        receiver = self.receivers[provider] = Receiver(
            limits=provider.limits,
            public_ids=self._public_ids,
            tls=context,
            delay=BUSY * provider.connections / provider.pace,
            keep_bodies=False,
        )
        await receiver.listen(address, self.port)
        self.names.add(provider.mx, "A", address)
        for domain in provider.domains:
            self.names.add(domain, "MX", f"10 {provider.mx}")
        return address

    def arrived(self) -> int:
        return sum(len(receiver.arrivals) for receiver in self.receivers.values())

    def recipients(self) -> list[str]:
        return [recipient for receiver in self.receivers.values() for recipient in receiver.recipients()]
