"""The pipe between an mta and its child: protobuf messages on a socket, each after its length."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Self, TypeVar

from google.protobuf.message import Message

M = TypeVar("M", bound=Message)
PREFIX = 4


class Pipe:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def over(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=end))

    def send(self, message: Message) -> None:
        """Never waits: the windows of the mta bound what can be on its way."""
        if not self._writer.is_closing():
            data = message.SerializeToString()
            self._writer.write(len(data).to_bytes(PREFIX) + data)

    async def receive(self, kind: type[M]) -> AsyncIterator[M]:
        """Yield messages until the other end is gone."""
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                size = int.from_bytes(await self._reader.readexactly(PREFIX))
                yield kind.FromString(await self._reader.readexactly(size))

    async def close(self) -> None:
        self._writer.close()
        with suppress(ConnectionError):
            await self._writer.wait_closed()
