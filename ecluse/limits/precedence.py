"""Which mail goes first. statd orders asks by it, and a child its jobs."""

from ecluse.terms import Class, Flow

RANKS = 2 * len(Class)
AGED_SHARE = 10  # One grant, or start, in so many is for aged mail of a worse rank.


def rank_of(flow: Flow) -> int:
    """By class, then never-tried mail before retries. The lower number goes first."""
    return 2 * flow.mail_class + flow.retry
