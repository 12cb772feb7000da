"""A client that says exactly what a test tells it to, and a way to start an mta that takes SMTP."""

import asyncio
import base64
import contextlib

from eclusectl.ports import free_port
from tests.support.system import ROOMY, TOKEN, merged

LETTER = b"From: app@sender.test\r\nSubject: Hello\r\n\r\nHello\r\n"


async def start_with_submission(system, *rules, **settings):
    listen = {"mta": {"submission": f"127.0.0.1:{free_port()}"}}
    return await system.start(*rules or [ROOMY], **merged(listen, settings))


def plain(password):
    return b"AUTH PLAIN " + base64.b64encode(b"\0anyone\0" + password.encode())


class Talk:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def hear(self):
        """A whole reply; empty once the server has closed."""
        reply = ""
        async with asyncio.timeout(30):
            while line := (await self.reader.readline()).decode():
                reply += line
                if line[3] == " ":
                    break
        return reply.strip()

    async def say(self, line):
        self.writer.write(line + b"\r\n")
        return await self.hear()

    async def begin(self, *recipients, sender="app@sender.test"):
        """MAIL, RCPT and DATA in one packet. Returns their replies."""
        commands = [f"MAIL FROM:<{sender}>", *(f"RCPT TO:<{to}>" for to in recipients), "DATA"]
        self.writer.write("".join(f"{command}\r\n" for command in commands).encode())
        return [await self.hear() for _ in commands]

    async def send(self, *recipients, sender="app@sender.test", data=LETTER):
        """`data` goes as it is, and then the final dot. Returns the last reply, or the first refusal."""
        replies = await self.begin(*recipients, sender=sender)
        if replies[-1].startswith("354"):
            return await self.say(data + b".")
        return next(reply for reply in replies if reply >= "4")


@contextlib.asynccontextmanager
async def talking(endpoint, password=TOKEN, source="127.0.0.1"):
    """Greeted, and logged in if there is a password."""
    reader, writer = await asyncio.open_connection(*endpoint, local_addr=(source, 0))
    try:
        talk = Talk(reader, writer)
        talk.greeting = await talk.hear()
        if talk.greeting.startswith("220"):
            talk.offer = await talk.say(b"EHLO client.test")
            if password:
                assert (await talk.say(plain(password))).startswith("235")
        yield talk
    finally:
        writer.close()
