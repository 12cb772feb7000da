"""A practice name server for loopback, which answers as a recursive resolver would.

    async with NameServer() as names:
        names.add("*.test", "MX", "10 mx.host.test")
        names.add("mx.host.test", "A", "127.0.0.2")
        names.fail("broken.test", "MX", SERVFAIL)
        ...  # Point dns.nameservers at names.endpoint.

Records are encoded when they are added and answers are joined by hand, so that a benchmark of
many domains measures the sender and not this.
"""

import asyncio
import errno
import struct
from collections import Counter
from enum import IntEnum
from typing import NamedTuple, Self, cast

import dns.name
import dns.rdata
import dns.rdatatype

from ecluse.values import Endpoint

ANY = "*"  # As a type: all of them.
MAX_DATAGRAM = 512
MAX_CHAIN = 8

_ANSWER, _TRUNCATED, _NXDOMAIN = 0x8180, 0x0200, 3  # Header flags (RFC 1035 4.1.1).
_QUESTION_NAME = b"\xc0\x0c"  # A pointer to it.


class Fault(IntEnum):
    SILENCE = -1
    SERVFAIL = 2
    REFUSED = 5


SILENCE, SERVFAIL, REFUSED = Fault.SILENCE, Fault.SERVFAIL, Fault.REFUSED


class _Record(NamedTuple):
    value: str
    wire: bytes  # All but the owner's name.


class NameServer(asyncio.DatagramProtocol):
    """Serves UDP and TCP from a zone that may change while it runs.

    Names have no final dot, and `*.rest` stands for any name under `rest` that has no records of its own.
    """

    def __init__(self, address: str = "127.0.0.1", port: int = 0) -> None:
        self.endpoint = Endpoint(address, port)
        self.queries: Counter[tuple[str, str]] = Counter()  # By name and type.
        self._zone: dict[str, dict[str, list[_Record]]] = {}
        self._faults: dict[tuple[str, str], Fault | None] = {}
        self._delays: dict[tuple[str, str], float] = {}

    def add(self, name: str, kind: str, *values: str, ttl: int = 300) -> None:
        """Add records, written as in a zone file; but a TXT value is the plain text, unquoted."""
        records = self._zone.setdefault(name.lower(), {}).setdefault(kind, [])
        for value in values:
            data = _encode(kind, value)
            header = struct.pack("!HHIH", dns.rdatatype.from_text(kind), 1, ttl, len(data))
            records.append(_Record(value, header + data))

    def set(self, name: str, kind: str, *values: str, ttl: int = 300) -> None:
        """Replace the records of one type. With no values, the name exists without that type."""
        self._zone.get(name.lower(), {}).pop(kind, None)
        self.add(name, kind, *values, ttl=ttl)

    def remove(self, name: str) -> None:
        del self._zone[name.lower()]

    def fail(self, name: str, kind: str, fault: Fault | None) -> None:
        """Fail these queries from now on; with None, no longer."""
        self._faults[name.lower(), kind] = fault

    def delay(self, name: str, kind: str, seconds: float) -> None:
        self._delays[name.lower(), kind] = seconds

    async def start(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self._server = await asyncio.start_server(self._serve_stream, *self.endpoint)
            endpoint = Endpoint(*self._server.sockets[0].getsockname()[:2])
            try:
                await loop.create_datagram_endpoint(lambda: self, local_addr=endpoint)
            except OSError as error:
                self._server.close()
                if self.endpoint.port or error.errno != errno.EADDRINUSE:
                    raise
            else:  # Otherwise the port that was free for TCP is taken for UDP.
                self.endpoint = endpoint
                return

    async def close(self) -> None:
        self._server.close()
        self._transport.close()
        await asyncio.sleep(0)  # The transport lets its port go on the next turn.

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.DatagramTransport, transport)

    def datagram_received(self, data: bytes, addr: tuple[str, int]) -> None:
        response, delay = self._respond(data, MAX_DATAGRAM)
        if response and delay:
            asyncio.get_running_loop().call_later(delay, self._send, response, addr)
        elif response:
            self._send(response, addr)

    def _send(self, response: bytes, client: tuple[str, int]) -> None:
        if not self._transport.is_closing():
            self._transport.sendto(response, client)

    async def _serve_stream(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            query = await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
            response, _ = self._respond(query, 0xFFFF)
            writer.write(len(response).to_bytes(2) + response)
        except (OSError, EOFError):
            pass
        finally:
            writer.close()

    def _respond(self, query: bytes, limit: int) -> tuple[bytes, float]:
        """Return the response, empty for none, and how long to hold it back."""
        try:
            name, kind, end = _read_question(query)
        except IndexError:
            return b"", 0
        self.queries[name, kind] += 1
        keys = [(pattern, each) for pattern in _patterns(name) for each in (kind, ANY)]
        fault = next(filter(None, map(self._faults.get, keys)), None)
        if fault is SILENCE:
            return b"", 0
        code, records = (fault, []) if fault else self._search(name, kind)
        if end + sum(map(len, records)) > limit:
            code, records = _TRUNCATED, []
        header = struct.pack("!5H", _ANSWER | code, 1, len(records), 0, 0)
        delay = next(filter(None, map(self._delays.get, keys)), 0)
        return b"".join([query[:2], header, query[12:end], *records]), delay

    def _search(self, name: str, kind: str) -> tuple[int, list[bytes]]:
        owner, found = _QUESTION_NAME, list[bytes]()
        for _ in range(MAX_CHAIN):
            node = next(filter(None, map(self._zone.get, _patterns(name))), None)
            if node is None:
                return _NXDOMAIN, found
            if kind == "CNAME" or not node.get("CNAME"):
                return 0, found + [owner + record.wire for record in node.get(kind, ())]
            alias = node["CNAME"][0]
            found.append(owner + alias.wire)
            name, owner = alias.value.lower().removesuffix("."), _encode("CNAME", alias.value)
        return SERVFAIL, []


def _encode(kind: str, value: str) -> bytes:
    if kind == "TXT":
        text = value.encode()
        parts = [text[start : start + 255] for start in range(0, len(text) or 1, 255)]
        return b"".join(bytes([len(part)]) + part for part in parts)
    return dns.rdata.from_text("IN", kind, value, origin=dns.name.root, relativize=False).to_wire() or b""


def _read_question(query: bytes) -> tuple[str, str, int]:
    """Return the name, the type, and where the question ends."""
    labels, at = [], 12
    while length := query[at]:
        labels.append(query[at + 1 : at + 1 + length])
        at += 1 + length
    kind = dns.rdatatype.RdataType.to_text(query[at + 1] << 8 | query[at + 2])
    return b".".join(labels).decode(errors="replace").lower(), kind, at + 5


def _patterns(name: str) -> list[str]:
    """The name, then the wildcards that cover it, nearest first."""
    labels = name.split(".")
    return [name, *(".".join(["*", *labels[cut:]]) for cut in range(1, len(labels) + 1))]
