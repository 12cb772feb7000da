"""Evaluate a domain's SPF record for one address, as a receiver does (RFC 7208).

There is no message, so macros see the sender postmaster@DOMAIN.
"""

import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import NamedTuple

from dns.rdatatype import MX

from eclusectl.checks.lookups import MAX_NAMES, Ip, addresses, confirmed, reverse_names, texts
from mta.routing.dnsclient import DnsClient

MAX_LOOKUPS = 10  # Both limits are from section 4.6.4.
MAX_VOID_LOOKUPS = 2

_RESULTS = {"": "pass", "+": "pass", "-": "fail", "~": "softfail", "?": "neutral"}
_MODIFIER = re.compile(r"([a-z][\w.-]*)=(.*)", re.IGNORECASE)
_MECHANISM = re.compile(
    r"""(?P<qualifier>[-+~?]?)(?:
        all
        | (?:include|exists):(?P<domain>.+)
        | ptr(?::(?P<parent>.+))?
        | (?:a|mx)(?::(?P<host>[^/]+))?(?:/(?P<bits4>3[0-2]|[12]?\d))?(?://(?P<bits6>12[0-8]|1[01]\d|[1-9]?\d))?
        | ip4:(?P<ip4>.+)
        | ip6:(?P<ip6>.+)
    )""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
_MACRO = re.compile(r"%(?:\{([slodiphv])([1-9]\d{0,2})?(r?)([-.+,/_=]*)\}|(.?))", re.IGNORECASE)
_ESCAPES = {"%": "%", "_": " ", "-": "%20"}


class Invalid(Exception):
    """What the RFC calls a permerror: receivers give up on the record."""


class Verdict(NamedTuple):
    result: str  # none, neutral, pass, fail or softfail.
    term: str = ""  # The one that decided.


class _Mechanism(NamedTuple):
    text: str
    name: str
    result: str
    target: str | None
    network: IPv4Network | IPv6Network | None
    bits: dict[int, int]  # By IP version.


class Evaluation:
    """One run, for one address: it counts its lookups."""

    def __init__(self, dns: DnsClient, ip: Ip, helo: str, sender_domain: str) -> None:
        self._dns, self._ip, self._helo, self._sender_domain = dns, ip, helo, sender_domain
        self._lookups = self._void_lookups = 0

    async def verdict(self) -> Verdict:
        """Raises Invalid, or DnsFailure."""
        return await self._check(self._sender_domain)

    async def _check(self, domain: str) -> Verdict:
        records = [text for text in await texts(self._dns, domain) if re.match(r"(?i)v=spf1( |$)", text)]
        if not records:
            return Verdict("none")
        if len(records) > 1:
            raise Invalid(f"{domain} has {len(records)} SPF records, and may have only one")
        mechanisms, redirect = _parse(records[0], domain)
        for mechanism in mechanisms:
            if await self._matches(mechanism, domain):
                return Verdict(mechanism.result, mechanism.text)
        if redirect is None:
            return Verdict("neutral")
        self._count_lookup()
        return await self._follow(self._expand(redirect, domain))

    async def _follow(self, domain: str) -> Verdict:
        verdict = await self._check(domain)
        if verdict.result == "none":
            raise Invalid(f"it refers to {domain}, which has no SPF record")
        return verdict

    async def _matches(self, mechanism: _Mechanism, domain: str) -> bool:
        if mechanism.name == "all":
            return True
        if mechanism.network:
            return self._ip in mechanism.network
        self._count_lookup()
        target = self._expand(mechanism.target, domain) if mechanism.target else domain
        match mechanism.name:
            case "include":
                return (await self._follow(target)).result == "pass"
            case "ptr":
                names = await confirmed(self._dns, await reverse_names(self._dns, self._ip), self._ip)
                return any(f".{name}".endswith(f".{target}") for name in names)
            case "mx":
                found = await self._exchanger_addresses(target)
            case _:
                found = await addresses(
                    self._dns, target, 4 if mechanism.name == "exists" else self._ip.version
                )
                self._count_void(not found)
        if mechanism.name == "exists":
            return bool(found)
        return any(self._ip in ip_network((ip, mechanism.bits[ip.version]), strict=False) for ip in found)

    async def _exchanger_addresses(self, domain: str) -> list[Ip]:
        records = (await self._dns.ask(domain, MX)).records
        self._count_void(not records)
        if len(records) > MAX_NAMES:
            raise Invalid(f"{domain} has more than {MAX_NAMES} MXs")
        return [ip for _, name in records for ip in await addresses(self._dns, name, self._ip.version)]

    def _count_lookup(self) -> None:
        self._lookups += 1
        if self._lookups > MAX_LOOKUPS:
            raise Invalid(f"it needs more than {MAX_LOOKUPS} DNS lookups")

    def _count_void(self, void: bool) -> None:
        self._void_lookups += void
        if self._void_lookups > MAX_VOID_LOOKUPS:
            raise Invalid(f"more than {MAX_VOID_LOOKUPS} of its DNS lookups find nothing")

    def _expand(self, name: str, domain: str) -> str:
        """Section 7."""
        *parts, family, _ = self._ip.reverse_pointer.split(".")
        values = {
            "s": f"postmaster@{self._sender_domain}",
            "l": "postmaster",
            "o": self._sender_domain,
            "d": domain,
            "i": ".".join(reversed(parts)),
            "p": "unknown",
            "h": self._helo,
            "v": family,
        }

        def value(macro: re.Match[str]) -> str:
            letter, count, reverse, delimiters, escape = macro.groups()
            if not letter:
                if escape not in _ESCAPES:
                    raise Invalid(f"{name!r} holds a malformed macro")
                return _ESCAPES[escape]
            labels = re.split(f"[{re.escape(delimiters or '.')}]", values[letter.lower()])
            return ".".join((labels[::-1] if reverse else labels)[-int(count or 0) :])

        return _MACRO.sub(value, name).lower().removesuffix(".")


def _parse(record: str, domain: str) -> tuple[list[_Mechanism], str | None]:
    """The whole record is read first, since an error anywhere voids all of it (section 4.6)."""
    mechanisms, redirects = [], []
    for term in filter(None, record.split(" ")[1:]):
        if modifier := _MODIFIER.fullmatch(term):
            if modifier[1].lower() == "redirect":
                redirects.append(modifier[2])
            continue
        try:
            mechanisms.append(_mechanism(term))
        except ValueError:
            raise Invalid(f"{term!r}, in the record of {domain}, is not an SPF term") from None
    if len(redirects) > 1:
        raise Invalid(f"the record of {domain} has more than one redirect")
    return mechanisms, redirects[0] if redirects else None


def _mechanism(term: str) -> _Mechanism:
    match = _MECHANISM.fullmatch(term)
    if not match or not term.isascii() or not term.isprintable():
        raise ValueError(term)
    network: IPv4Network | IPv6Network | None = None
    if match["ip4"]:
        network = IPv4Network(match["ip4"], strict=False)
    elif match["ip6"]:
        network = IPv6Network(match["ip6"], strict=False)
    return _Mechanism(
        term,
        re.split("[:/]", term.removeprefix(match["qualifier"]))[0].lower(),
        _RESULTS[match["qualifier"]],
        match["domain"] or match["parent"] or match["host"],
        network,
        {4: int(match["bits4"] or 32), 6: int(match["bits6"] or 128)},
    )
