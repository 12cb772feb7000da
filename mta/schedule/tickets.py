"""What the mta remembers of a delivery between its claim and its result."""

from dataclasses import dataclass

from mta.schedule.lanes import Lane


@dataclass(slots=True, eq=False)
class Ticket:
    id: int
    claim: int
    lane: Lane
    content: int
    due_at: float
    expires_at: float
    attempts: int
    setbacks: int
    recipient: str
    variables: bytes | None
