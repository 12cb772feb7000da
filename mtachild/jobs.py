"""A delivery while a child has it, and the content that it shares with others."""

from dataclasses import dataclass

from ecluse.terms import Flow
from mtachild.compose import Content


@dataclass(slots=True, weakref_slot=True, eq=False)
class Parcel:
    """A stored content. It stays in memory for as long as a job refers to it."""

    id: int
    sender: str = ""
    body: bytes | None = None  # A large one is loaded when its turn comes.
    opened: Content | None = None


@dataclass(slots=True, eq=False)
class Job:
    id: int
    claim: int
    flow: Flow
    parcel: Parcel
    recipient: str
    variables: bytes | None
    deadline: float
    aged: bool
