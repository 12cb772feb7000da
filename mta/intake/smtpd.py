"""The SMTP server that submission and the bounce listener share.

aiosmtpd runs the command loop and STARTTLS. The commands of a transaction are ours: its own parse each
address with the email package, write each reply on its own and read DATA line by line, which together
cost more than all the rest of a message's way through Écluse.

Only CRLF.CRLF ends a message, so none can be smuggled inside another (RFC 5321 4.1.1.4).
"""

import asyncio
import contextlib
import logging
import ssl
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import cast

from aiosmtpd.smtp import SMTP, Envelope, TLSSetupException

from ecluse.terms import EcluseError
from ecluse.tls import server_context
from ecluse.values import Endpoint
from mta import errors
from mta.intake import grammar
from mta.intake.models import MAX_RECIPIENTS
from mta.intake.validate import TooLarge
from mta.services import Services

log = logging.getLogger(__name__)
logging.getLogger("mail.log").disabled = True  # aiosmtpd would log a mistyped line, password or not.

MOST_CONNECTIONS = 1000
MOST_STRANGERS = 250  # From one address, so that it cannot take every connection without a password.
MOST_HELD = 512 * 2**20  # Bytes of messages that are being received; more if two would not fit.
STRANGER_TIMEOUT = 60.0  # Until DATA, however many commands.
IDLE_TIMEOUT = 300.0  # RFC 5321 4.5.3.2.7
DATA_TIMEOUT = 600.0
CLOSE_TIMEOUT = 0.5
STOP_TIMEOUT = 4.0
PACKET = 1400  # Bytes of replies.

_STOPPING = "4.3.2 this mta is stopping"


@dataclass(eq=False)
class Listener:
    """What the conversations of one port have in common."""

    services: Services
    tls: ssl.SSLContext | None
    conversations: set["Conversation"] = field(default_factory=set)
    held: int = 0
    stopping: bool = False

    def has_room_for(self, client: str) -> bool:
        strangers = sum(other.client == client and not other.is_known for other in self.conversations)
        return len(self.conversations) < MOST_CONNECTIONS and strangers < MOST_STRANGERS


class Conversation(SMTP):
    """One connection. A subclass says whose mail it takes, and what becomes of it."""

    line_length_limit = 256 * 1024  # The size of a block of DATA. Long lines are judged with the message.
    commands: tuple[str, ...] = (
        "EHLO",
        "HELO",
        "STARTTLS",
        "MAIL",
        "RCPT",
        "DATA",
        "RSET",
        "NOOP",
        "VRFY",
        "QUIT",
    )

    def __init__(self, listener: Listener) -> None:
        self.services = listener.services
        name = self.services.config.mta.name
        super().__init__(
            None, hostname=name, ident="ESMTP Ecluse", enable_SMTPUTF8=True, tls_context=listener.tls
        )
        self.command_size_limits = defaultdict(lambda: 2048)
        self.client = ""  # Its IP address.
        self.is_known = False  # It has logged in, or is trusted: so each command gives it more time.
        self._listener = listener
        self._replies = b""
        self._held = 0
        self._storing = False
        self.renew(STRANGER_TIMEOUT)

    def __dir__(self) -> list[str]:
        """aiosmtpd finds its commands here. For each connection, it would inspect every attribute."""
        return [f"smtp_{command}" for command in self.commands]

    def extensions(self) -> list[str]:
        offered = [f"SIZE {self.max_size}", "PIPELINING", "8BITMIME", "SMTPUTF8"]
        return [*offered, "STARTTLS"] if self.tls_context and not self.is_encrypted else offered

    async def check_sender(self, sender: str) -> None:
        """Raise to refuse it. The null sender is empty."""

    def check_recipient(self, recipient: str) -> None:
        raise NotImplementedError

    async def store(self, sender: str, recipients: list[str], message: bytes) -> str:
        """Return the text of the 250, once the message is safe."""
        raise NotImplementedError

    @property
    def max_size(self) -> int:
        return self.services.config.mta.max_message_size

    @property
    def is_encrypted(self) -> bool:
        return self._tls_protocol is not None

    # The connection's life.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if self.is_encrypted:  # STARTTLS calls this a second time.
            return
        self.client = (transport.get_extra_info("peername") or ("0.0.0.0",))[0]
        self._socket = cast(asyncio.Transport, transport)
        self._watch()
        if not self._listener.has_room_for(self.client):
            self.hang_up("4.7.0 too many connections; try again later")
        self._listener.conversations.add(self)
        if self._listener.stopping:
            self.stop()

    def connection_lost(self, error: Exception | None) -> None:
        self._listener.conversations.discard(self)
        super().connection_lost(error)

    def stop(self) -> None:
        if not self._storing:
            self.hang_up(_STOPPING)

    def hang_up(self, why: str) -> None:
        assert self._handler_coroutine
        self._handler_coroutine.cancel()
        self._hold(f"421 {why}")
        self._flush()
        self._writer.close()
        self.loop.call_later(CLOSE_TIMEOUT, self._drop)

    def _drop(self) -> None:
        """Closing waits for the client to read, and during a TLS handshake nothing tells us of the end."""
        self._socket.abort()
        self._listener.conversations.discard(self)

    def renew(self, seconds: float = IDLE_TIMEOUT) -> None:
        self._deadline = self.loop.time() + seconds

    def _reset_timeout(self, duration: float | None = None) -> None:
        """aiosmtpd calls this at each command. Moving a deadline is cheaper than making a timer."""
        if self.is_known:
            self.renew()

    def _watch(self) -> None:
        left = self._deadline - self.loop.time()
        if left > 0:
            self._timeout_handle = self.loop.call_later(min(left, STRANGER_TIMEOUT), self._watch)
        else:
            self.hang_up("4.4.2 timed out")

    # Replies.

    async def push(self, status: str | bytes) -> None:
        self._hold(status)
        self._flush()
        await self._writer.drain()
        if self._unread:  # Nothing else would make a client that sends without a pause give way.
            await asyncio.sleep(0)

    def _flush(self) -> None:
        replies, self._replies = self._replies, b""
        if not self._socket.is_closing():
            self._writer.write(replies)

    def _hold(self, status: str | bytes) -> None:
        self._replies += (status if isinstance(status, bytes) else status.encode(errors="replace")) + b"\r\n"

    async def answer(self, command: Awaitable[str], *, may_wait: bool = False) -> None:
        """With `may_wait`, the reply shares a packet with that of a command already here (RFC 2920 3.2)."""
        try:
            status = await command
        except Exception as error:
            status = grammar.explain(error)
        if may_wait and len(self._replies) < PACKET and b"\n" in self._unread:
            self._hold(status)
        else:
            await self.push(status)

    async def handle_exception(self, error: Exception) -> str:
        """What gets here is a fault of the connection, such as a failed handshake."""
        if not isinstance(error, TLSSetupException | OSError | EOFError):
            log.error("an SMTP conversation failed", exc_info=error)
        self.loop.call_soon(self.hang_up, "4.4.2 the connection is broken")
        return "451 4.3.0 internal error"

    @property
    def _unread(self) -> bytearray:
        return self._reader._buffer  # type: ignore[attr-defined, no-any-return]

    # Commands.

    async def smtp_EHLO(self, hostname: str) -> None:
        assert self.session
        if not hostname:
            return await self.push("501 5.5.4 Syntax: EHLO hostname")
        self.envelope = Envelope()
        self.session.host_name, self.session.extended_smtp = hostname, True
        *first, last = self.hostname, *self.extensions()
        return await self.push("".join(f"250-{line}\r\n" for line in first) + f"250 {last}")

    async def smtp_STARTTLS(self, arg: str) -> None:
        if self.is_encrypted:
            await self.push("503 5.5.1 TLS is already on")
        else:
            await super().smtp_STARTTLS(arg)

    async def smtp_VRFY(self, arg: str) -> None:
        await self.push("252 2.0.0 not checked; send the message")

    async def smtp_MAIL(self, arg: str | None) -> None:
        await self.answer(self._mail(arg), may_wait=True)

    async def smtp_RCPT(self, arg: str | None) -> None:
        await self.answer(self._rcpt(arg), may_wait=True)

    async def smtp_DATA(self, arg: str) -> None:
        assert self.envelope
        if not self.envelope.rcpt_tos:
            return await self.push("503 5.5.1 no recipient has been accepted")
        await self.push("354 End with <CRLF>.<CRLF>")
        self.renew(DATA_TIMEOUT)
        try:
            await self.answer(self._data())
        finally:
            self._release()
        self._storing = False
        self.envelope = Envelope()
        self.renew(IDLE_TIMEOUT if self.is_known else STRANGER_TIMEOUT)
        return self.stop() if self._listener.stopping else None

    async def _mail(self, argument: str | None) -> str:
        assert self.session and self.envelope
        if not self.session.host_name:
            return "503 5.5.1 send EHLO first"
        if self.envelope.mail_from is not None:
            return "503 5.5.1 the sender is already given"
        sender, size = grammar.read_mail(argument)
        await self.check_sender(sender)
        if size > self.max_size:
            raise self._too_large()
        self.envelope.mail_from = sender
        return "250 2.1.0 OK"

    async def _rcpt(self, argument: str | None) -> str:
        assert self.envelope
        if self.envelope.mail_from is None:
            return "503 5.5.1 no sender has been accepted"
        recipient = grammar.read_rcpt(argument)
        if len(self.envelope.rcpt_tos) >= MAX_RECIPIENTS:
            return f"452 4.5.3 a message may have {MAX_RECIPIENTS:,} recipients at most"
        self.check_recipient(recipient)
        self.envelope.rcpt_tos.append(recipient)
        return "250 2.1.5 OK"

    async def _data(self) -> str:
        assert self.envelope
        message = await self._read_message()
        self._storing = True
        return "250 2.0.0 " + await self.store(self.envelope.mail_from or "", self.envelope.rcpt_tos, message)

    async def _read_message(self) -> bytes:
        """Read to the end even of a message that is refused, or its lines would be taken for commands."""
        limit = self.max_size
        self._unread[:0] = b"\r\n"  # The line end of DATA, which the first dot may follow.
        blocks: list[bytes] = []
        size, ended, fault = 0, False, None
        while not ended:
            try:
                block, ended = await self._reader.readuntil(grammar.END_OF_DATA), True
            except asyncio.LimitOverrunError as overrun:
                block = await self._reader.read(overrun.consumed)
            size += len(block)
            # Doubled dots do not count (RFC 1870 5). The exact size is judged once they are undone.
            if size > 2 * limit:
                fault = self._too_large()
            elif self._listener.held > max(MOST_HELD, 4 * limit):
                fault = errors.Unavailable("too much mail is arriving at once; try again")
            if fault:
                blocks.clear()
                self._release()
            else:
                blocks.append(block)
                self._held += len(block)
                self._listener.held += len(block)
        if fault:
            raise fault
        return grammar.unstuffed(b"".join(blocks))

    def _release(self) -> None:
        self._listener.held -= self._held
        self._held = 0

    def _too_large(self) -> EcluseError:
        return TooLarge(f"a message may have {self.max_size:,} bytes at most (see mta.max_message_size)")


@contextlib.asynccontextmanager
async def serving(
    services: Services, endpoint: Endpoint | None, converse: Callable[[Listener], Conversation]
) -> AsyncIterator[None]:
    """Listen there, if anywhere. At the end, a message that is being stored still gets its answer."""
    if endpoint is None:
        yield
        return
    listener = Listener(services, server_context(services.config.tls))
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: converse(listener), *endpoint, backlog=1024)
    try:
        yield
    finally:
        server.close()
        listener.stopping = True
        for conversation in list(listener.conversations):
            conversation.stop()
        deadline = loop.time() + STOP_TIMEOUT
        while listener.conversations and loop.time() < deadline:
            await asyncio.sleep(0.01)
        for conversation in list(listener.conversations):
            conversation.hang_up(_STOPPING)
