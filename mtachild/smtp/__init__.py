"""The SMTP client: `connect` opens a session, `wire` carries mail on it, `codec` reads and writes bytes."""

from mtachild.smtp.connect import Dialer, Refused
from mtachild.smtp.wire import Connection

__all__ = ["Connection", "Dialer", "Refused"]
