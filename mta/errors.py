"""Why a request is turned down. Any other EcluseError means that the request itself is wrong."""

from ecluse.terms import EcluseError


class Unauthorized(EcluseError):
    """No token, or a wrong one."""


class Forbidden(EcluseError):
    """The caller is known, and may not do this."""


class NotFound(EcluseError):
    pass


class Conflict(EcluseError):
    """It contradicts something that was done before."""


class OverQuota(EcluseError):
    """The tenant has more waiting than it can send. It may try again later."""


class Unavailable(EcluseError):
    """Not the caller's fault, and worth trying again: the queue is full, or this mta is stopping."""
