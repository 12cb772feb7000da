"""A practice mail server for loopback, which enforces limits and records what it sees.

    async with Receiver(limits=Limits(connections=2, rates={60: 700, 1: 120})) as receiver:
        port = await receiver.listen("127.0.0.2")
        await receiver.listen("127.0.0.3", port)  # One more address, under the same limits.

A script makes it misbehave. It is called, or awaited, as `script(step, visit, argument)`:

    step                     argument           when
    greeting                                    unless the connection is over the limit
    ehlo, helo               the name
    starttls, rset, quit
    handshake                                   after 220 to STARTTLS, in place of TLS
    auth                     the user name
    mail, rcpt               the address        unless the message is over a limit
    data                     the recipient
    body                     the recipient      after 354; STALL here stops reading
    dot                      the recipient      before the message is stored; a 2xx stores it
    stored                   the recipient      after it is stored, before the answer

It returns None to go on as usual, CLOSE, STALL, or the bytes of a reply. A reply that begins with
2 or 3 accepts the command, and 421 also closes. An async script can take its time, and any code
can use `visit.say(bytes)` and `visit.hang_up()`.
"""

import asyncio
from dataclasses import dataclass
from typing import Self

from eclusectl.demo.conversation import CLOSE, STALL, Conversation, Script, Settings
from eclusectl.demo.tally import Arrival, Limits, Tally, Violation, Visit

__all__ = ["CLOSE", "STALL", "Arrival", "Limits", "Receiver", "Script", "Violation", "Visit"]


@dataclass(eq=False)
class Receiver(Settings, Tally):
    """Takes the Settings, which may be changed while it runs, and answers as a Tally."""

    def __post_init__(self) -> None:
        Tally.__init__(self)
        self._servers: list[asyncio.Server] = []
        self._tasks: set[asyncio.Task[None]] = set()

    async def listen(self, address: str = "127.0.0.1", port: int = 0) -> int:
        """Listen on one more address, and return the port."""
        server = await asyncio.get_running_loop().create_server(
            lambda: Conversation(self, self, self._tasks),
            address,
            port,
            ssl=self.tls if self.implicit_tls else None,
            backlog=1024,
        )
        self._servers.append(server)
        return int(server.sockets[0].getsockname()[1])

    async def close(self) -> None:
        """Stop listening and drop every connection. The records stay, and it can listen again."""
        while self._servers:
            self._servers.pop().close()
        await asyncio.sleep(0)  # A task that is cancelled before it starts would not close its socket.
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
