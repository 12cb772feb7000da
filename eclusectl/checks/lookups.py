"""The questions that a receiver asks of DNS about a sender. Each may raise DnsFailure."""

from ipaddress import IPv4Address, IPv6Address, ip_address

from dns.rdatatype import AAAA, PTR, TXT, A

from mta.routing.dnsclient import DnsClient

Ip = IPv4Address | IPv6Address

MAX_NAMES = 10  # RFC 7208 4.6.4.


async def texts(dns: DnsClient, name: str) -> list[str]:
    return [record.decode(errors="replace") for record in (await dns.ask(name, TXT)).records]


async def addresses(dns: DnsClient, name: str, version: int) -> list[Ip]:
    return [ip_address(record) for record in (await dns.ask(name, A if version == 4 else AAAA)).records]


async def reverse_names(dns: DnsClient, ip: Ip) -> list[str]:
    return list((await dns.ask(ip.reverse_pointer, PTR)).records[:MAX_NAMES])


async def confirmed(dns: DnsClient, names: list[str], ip: Ip) -> list[str]:
    """Those of the names that lead back to the address."""
    return [name for name in names if ip in await addresses(dns, name, ip.version)]
