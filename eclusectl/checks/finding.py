"""What a check found, and how to mend it."""

from enum import StrEnum, auto
from typing import NamedTuple


class Level(StrEnum):
    OK = auto()
    WARNING = auto()  # Mail will leave, but something is risky or could not be checked.
    FAILED = auto()


class Finding(NamedTuple):
    level: Level
    check: str
    subject: str
    text: str
    mend: str = ""


class Check(NamedTuple):
    """Makes the findings about one thing."""

    name: str
    subject: str = ""

    def ok(self, text: str) -> Finding:
        return Finding(Level.OK, *self, text)

    def warning(self, text: object, mend: str) -> Finding:
        return Finding(Level.WARNING, *self, str(text), mend)

    def failed(self, text: object, mend: str) -> Finding:
        return Finding(Level.FAILED, *self, str(text), mend)
