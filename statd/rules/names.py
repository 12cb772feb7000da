"""Bring the names in a rule to the one spelling that paths and flows use, and look them up quickly."""

import fnmatch
import ipaddress
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Generic, TypeVar

import idna

ANY = "*"
MAX_LENGTH = 253  # RFC 1035, 2.3.4.

_LABEL = re.compile(r"[a-z0-9_*?-]{1,63}")
_NAME = re.compile(r"[\w.@+:-]+")

T = TypeVar("T")


def host_pattern(text: str) -> str:
    """A pattern of host names in lower case, with A-labels and no final dot."""
    pattern = _bounded(text).removesuffix(".")
    if pattern.startswith("."):
        raise ValueError(f"{text!r} starts with a dot: for the names under it, write {'*' + pattern!r}")
    if "@" in pattern:
        raise ValueError(f"{text!r} is not a domain: write only what follows the @")
    if "," in pattern or " " in pattern:
        raise ValueError(f"{text!r} holds several names: write them as a list")
    pattern = ".".join(_label(label, text) for label in pattern.split("."))
    return re.sub(r"\*+", "*", pattern)


def plain_name(text: str) -> str:
    """The name of a relay or a tenant, or * for all of them."""
    name = _bounded(text)
    if name != ANY and not _NAME.fullmatch(name):
        raise ValueError(f"{text!r} is not a name: write one name in full, or * alone")
    return name


def public_id(text: str) -> str:
    """An address in its shortest form, or the name that a host gave its public id."""
    try:
        return str(ipaddress.ip_address(text.strip()))
    except ValueError:
        if re.fullmatch(r"[\d.*]+\d|[\d.]+\*|.*[/:].*", text.strip()):
            raise ValueError(f"{text!r} is not one IP address") from None
        return plain_name(text)


def _bounded(text: str) -> str:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a name has at most {MAX_LENGTH} characters")
    return text.strip()


def _label(label: str, whole: str) -> str:
    try:
        encoded = label.lower() if label.isascii() else idna.encode(label, uts46=True).decode()
    except idna.IDNAError:
        encoded = ""
    if not all(map(_LABEL.fullmatch, encoded.split("."))):
        raise ValueError(f"{whole!r} is not a host name, or a pattern of them with * and ?")
    return encoded


def has_wildcard(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


class PatternIndex(Generic[T]):
    """Values by pattern. Whole names and `*.suffix` cost the same however many there are."""

    def __init__(self, entries: Iterable[tuple[str, T]]) -> None:
        self._direct: defaultdict[str, list[T]] = defaultdict(list)
        self._others: list[tuple[re.Pattern[str], str, T]] = []
        for pattern, value in entries:
            if has_wildcard(pattern.removeprefix("*.")):
                self._others.append((re.compile(fnmatch.translate(pattern)), pattern, value))
            else:
                self._direct[pattern].append(value)

    def find(self, name: str) -> list[tuple[str, T]]:
        """Each pattern that matches with its value, the narrowest first."""
        patterns = [name, *("*" + name[place:] for place, letter in enumerate(name) if letter == ".")]
        found = [(pattern, value) for pattern in patterns for value in self._direct.get(pattern, ())]
        return found + [(pattern, value) for regex, pattern, value in self._others if regex.match(name)]


def example(pattern: str) -> str:
    """A name that fits this pattern and, since no host has the character, no narrower one."""
    return pattern.replace("*", "~").replace("?", "~")
