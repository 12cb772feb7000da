"""Clients that submit mail. They share the machine with what they measure, so they do little."""

import asyncio
import base64
import functools
import json
import random
import string
import subprocess
import tempfile

import uvloop

from bench.installation import HTTP_PORT, TOKEN
from bench.lab import DOMAIN

SENDER = "news@sender.example"
RECIPIENT = f"u@{DOMAIN}"
CLIENTS = 20


def raw_message(size, recipient=RECIPIENT):
    """A short header, then `size` bytes of HTML."""
    return _head(recipient) + _body(size)


def _head(recipient):
    return f"From: <{SENDER}>\r\nTo: <{recipient}>\r\nSubject: A message for the bench\r\n\r\n"


@functools.cache
def _body(size):
    return newsletter(size).replace("\n", "\r\n")


def recipients(count, domain=DOMAIN):
    return [f"{number}u@{domain}" for number in range(count)]


def newsletter(size):
    """HTML around words in no order, which compresses less than real prose would."""
    chance = random.Random(1)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(2000)]
    cell = '<tr><td style="padding:12px;font:16px/1.5 Helvetica,sans-serif;color:#222">\n{}\n</td></tr>\n'
    cells = (cell.format(" ".join(chance.choices(words, k=12))) for _ in range(size // 150))
    return "".join(cells)[:size].rpartition("\n")[0] + "\n"


def attachment(size):
    """Like a picture in base64: it does not compress."""
    return base64.encodebytes(random.Random(1).randbytes(size * 57 // 77)).decode()


def smtp_source(port, count, size, body=newsletter):
    """Postfix's own client, on 20 reused connections. `body` makes one of that size."""
    options = f"-d -N -s {CLIENTS} -m {count} -f {SENDER} -t {RECIPIENT} -M client.example".split()
    with tempfile.NamedTemporaryFile("w") as file:
        print(_head(RECIPIENT).replace("\r", "") + body(size), end="", file=file, flush=True)
        subprocess.run(["smtp-source", *options, "-F", file.name, f"127.0.0.1:{port}"], check=True)


def http_request(body):
    data = json.dumps(body).encode()
    head = f"POST /v1/messages HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {TOKEN}\r\n"
    return f"{head}Content-Type: application/json\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data


def http_requests(addresses, size, batch):
    messages = [{"from": SENDER, "to": [to], "raw": raw_message(size, to)} for to in addresses]
    if batch == 1:
        return [http_request(message) for message in messages]
    return [http_request(messages[start : start + batch]) for start in range(0, len(messages), batch)]


async def call(reader, writer, request):
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    answer = await reader.readexactly(int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0]))
    if not head.startswith(b"HTTP/1.1 202"):
        raise RuntimeError(answer.decode())


def post(requests, clients, port=HTTP_PORT):
    async def client(work):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in work:
            await call(reader, writer, request)
        writer.close()

    _run(client, requests, clients)


def smtp_transactions(addresses, size):
    """For what smtp-source cannot do: many domains."""
    return [
        (
            f"MAIL FROM:<{SENDER}>\r\nRCPT TO:<{to}>\r\nDATA\r\n".encode(),
            f"{raw_message(size, to)}.\r\n".encode(),
        )
        for to in addresses
    ]


def submit(port, transactions):
    async def client(work):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"EHLO client.example\r\n" if await reader.readline() else b"")
        await reader.readuntil(b"\n250 ")
        await reader.readline()
        for envelope, message in work:
            writer.write(envelope)
            await reader.readuntil(b"\n354 ")
            await reader.readline()
            writer.write(message)
            if not (answer := await reader.readline()).startswith(b"250"):
                raise RuntimeError(answer.decode())
        writer.close()

    _run(client, transactions, CLIENTS)


def _run(client, items, clients):
    async def all_clients():
        work = iter(items)
        await asyncio.gather(*(client(work) for _ in range(clients)))

    uvloop.run(all_clients())
