"""Programs that people use get mail through, over STARTTLS and with an API key."""

import asyncio
import shutil
import smtplib
import ssl
import subprocess
from email.message import EmailMessage

import pytest

from eclusectl import certs
from tests.support.postfix import Postfix, needs_postfix
from tests.support.smtp import start_with_submission
from tests.support.system import system  # noqa: F401
from tests.support.waiting import eventually

pytestmark = pytest.mark.acceptance

TEXT = "one\n.\n..\nété\n"


@pytest.fixture
async def site(system):  # noqa: F811
    """The submission port, a key's token, the authority's certificate and the receiver."""
    tls = certs.issue(system.folder / "tls", ["localhost"])
    system.settings["tls"] = {name: str(getattr(tls, name)) for name in ("cert_file", "key_file", "ca_file")}
    receiver = await system.receiver(keep_bodies=True)
    mta = await start_with_submission(system)
    key = await mta.post("/v1/keys", {"name": "app", "tenant": "acme", "domains": ["sender.test"]})
    return mta.config.mta.submission.port, key["token"], tls.ca_file, receiver


def letter(*to):
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "app@sender.test", to, "Un été"
    message.set_content(TEXT, cte="8bit")
    return message


async def arrive(receiver, recipients):
    await eventually(lambda: len(receiver.arrivals) >= len(recipients))
    assert sorted(receiver.recipients()) == sorted(recipients)
    for arrival in receiver.arrivals:
        assert TEXT.replace("\n", "\r\n").encode() in arrival.body
        assert b"with ESMTPSA;" in arrival.body


@pytest.mark.skipif(not shutil.which("swaks"), reason="needs swaks")
@pytest.mark.parametrize("mechanism", ["PLAIN", "LOGIN"])
async def test_swaks(site, mechanism):
    port, token, _, receiver = site
    command = (
        f"swaks --server 127.0.0.1:{port} --helo client.test --tls --pipeline --auth {mechanism}".split()
    )
    command += (
        f"--auth-user app --auth-password {token} --from app@sender.test --to a@d.test --data -".split()
    )
    await asyncio.to_thread(subprocess.run, command, input=bytes(letter("a@d.test")), check=True)
    await arrive(receiver, ["a@d.test"])


async def test_smtplib(site):
    port, token, ca_file, receiver = site

    def submit():
        with smtplib.SMTP("127.0.0.1", port, "client.test") as client:
            client.starttls(context=ssl.create_default_context(cafile=ca_file))
            client.login("app", token)
            client.send_message(letter("a@d.test", "zoé@d.test"))

    await asyncio.to_thread(submit)
    await arrive(receiver, ["a@d.test", "zoé@d.test"])


@needs_postfix
async def test_postfix_with_ecluse_as_its_relayhost(site):
    port, token, _, receiver = site
    recipients = [f"n{n}@d{n % 3}.test" for n in range(30)]

    def submit(postfix):
        with smtplib.SMTP("127.0.0.1", postfix.port, "client.test") as client:
            for start in range(0, len(recipients), 3):
                client.send_message(letter(*recipients[start : start + 3]))

    with Postfix(
        relayhost=f"[127.0.0.1]:{port}",
        smtp_tls_security_level="encrypt",
        smtp_sasl_auth_enable="yes",
        smtp_sasl_password_maps=f"static:app:{token}",
        smtp_sasl_security_options="noanonymous",
    ) as postfix:
        try:
            await asyncio.to_thread(submit, postfix)
            await arrive(receiver, recipients)
            await eventually(lambda: postfix.log.count("status=sent") == len(recipients))
        finally:
            print(postfix.log)
