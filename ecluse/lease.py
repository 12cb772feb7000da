"""The timing of a session, on which statd and its children must agree.

A lease is a duration. statd counts it from when it answers, and the child from when it asked, so the
child's view ends first however late the messages are.
"""

from math import inf

LEASE = 5.0  # The longest, in seconds.
RENEW_EVERY = 1.0
TOKEN_LIFE = 2.0  # A token that is not started in this time goes back.
MARGIN = 0.02  # The share of a lease that the child gives up, for clocks that run at different speeds.


class Lease:
    """A child's view of its lease."""

    def __init__(self) -> None:
        self.until = -inf
        self.renew_at = -inf
        self.silent_at = inf  # When statd will have taken too long to answer.
        self._asked_at = -inf

    def ask(self, now: float) -> float:
        """Return the reading of the clock that statd will send back."""
        self._asked_at = now
        self.renew_at = now + RENEW_EVERY
        self.silent_at = min(self.silent_at, now + LEASE)
        return now

    def renew(self, clock: float, seconds: float) -> None:
        self.until = max(self.until, clock + seconds * (1 - MARGIN))
        self.silent_at = inf if clock >= self._asked_at else clock + RENEW_EVERY + LEASE
