"""`ecluse send` and `ecluse campaigns`."""

import email.policy
import json

from tests.support.console import ecluse
from tests.support.system import ROOMY
from tests.support.waiting import eventually

CAMPAIGN = """
from: Shop <news@sender.test>
subject: Hello {{ name }}
text: Dear {{ name }}
html_file: page.html
attachments: [{file: terms.txt}]
"""
LIST = """\ufeffOur customers
E-mail;Name
zoe@d.test;L'Été & <Fils>
ZOE@d.test;Again
nobody;Bad
listed@d.test;Listed

eve@d.test;"Eve
X-Extra: 1"
"""


async def test_saved_messages_go_and_a_bad_one_stops_no_other(system, monkeypatch, tmp_path):
    receiver = await system.receiver()
    mta = await system.start(ROOMY)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good.eml").write_text("From: A <a@sender.test>\nTo: b@d.test\nBcc: c@d.test\n\nHello\n")
    (tmp_path / "lonely.eml").write_text("From: a@sender.test\n\nHello\n")

    result = await ecluse(mta.path, "send", "lonely.eml", "missing.eml", "good.eml")
    assert result.exit_code == 1
    assert "lonely.eml: the message has no To" in result.stderr
    assert "missing.eml: it cannot be read" in result.stderr
    assert "c@d.test" in result.stdout

    options = ("--from", "x@sender.test", "--to", "y@d.test", "--class", "cold", "--tag", "t", "--json")
    [queued] = json.loads((await ecluse(mta.path, "send", "lonely.eml", *options)).stdout)["deliveries"]
    delivery = await mta.reaches(queued["id"], "delivered")
    assert (delivery["from"], delivery["class"], delivery["tags"]) == ("x@sender.test", "cold", ["t"])
    await eventually(lambda: sorted(receiver.recipients()) == ["b@d.test", "c@d.test", "y@d.test"])

    key = await mta.post("/v1/keys", {"name": "k", "tenant": "t", "domains": ["own.test"]})
    (tmp_path / "own.eml").write_text("From: a@own.test\nTo: o@d.test\nMessage-ID: bare@own.test\n\nHello\n")
    result = await ecluse(mta.path, "send", "good.eml", "own.eml", token=key["token"])
    assert "good.eml: from: this key may not send as sender.test" in result.stderr
    [found] = (await mta.get("/v1/deliveries", message_id="bare@own.test"))["deliveries"]
    assert found["to"] == "o@d.test"


async def test_a_campaign_is_previewed_then_sent_and_a_second_run_doubles_nobody(
    system, monkeypatch, tmp_path
):
    receiver = await system.receiver(keep_bodies=True)
    mta = await system.start(ROOMY)
    await mta.post("/v1/suppressions", {"entries": [{"address": "Listed@d.test"}]})
    monkeypatch.chdir(tmp_path)
    files = {
        "spring.yaml": CAMPAIGN,
        "page.html": "<p>{{ name }}</p>",
        "terms.txt": "Terms",
        "list.csv": LIST,
    }
    for name, text in (files | {"bare.csv": "email\na@d.test\n"}).items():
        (tmp_path / name).write_text(text)
    send = ("send", "spring.yaml", "--list", "list.csv")

    assert (
        "uses name, which bare.csv lacks" in (await ecluse(mta.path, *send[:3], "bare.csv", "--yes")).stderr
    )
    declined = await ecluse(mta.path, *send, stdin="n\n")
    for words in (
        "Hello L'Été & <Fils>",
        "list.csv, line 5:",
        "2 good, 1 bad, 1 duplicate, 1 suppressed",
        "Forecast",
    ):
        assert words in declined.stdout
    assert declined.exit_code == (await ecluse(mta.path, *send, "--dry-run")).exit_code + 1 == 1
    assert not await system.sql("SELECT FROM content")

    assert "Queued 3." in (await ecluse(mta.path, *send, stdin="y\n")).stdout
    (tmp_path / "list.csv").write_text(LIST + "late@d.test;Late\n")
    again = json.loads((await ecluse(mta.path, *send, "--yes", "--json")).stdout)
    assert (again["queued"], again["rows"]["good"], again["rows"]["already_queued"]) == (1, 1, 3)

    async def counted():
        counts = json.loads((await ecluse(mta.path, "campaigns", "show", "spring", "--json")).stdout)[
            "counts"
        ]
        return (counts["delivered"], counts["skipped"]) == (3, 1)

    await eventually(counted)
    assert sorted(receiver.recipients()) == ["eve@d.test", "late@d.test", "zoe@d.test"]
    mail = {
        each.recipient: email.message_from_bytes(each.body, policy=email.policy.default)
        for each in receiver.arrivals
    }
    assert mail["zoe@d.test"]["Subject"] == "Hello L'Été & <Fils>"
    assert "&amp; &lt;Fils&gt;" in mail["zoe@d.test"].get_body(["html"]).get_content()
    assert [part.get_filename() for part in mail["zoe@d.test"].iter_attachments()] == ["terms.txt"]
    assert "X-Extra" not in mail["eve@d.test"]

    (tmp_path / "page.html").write_text("<p>Changed</p>")
    assert "exists with other content" in (await ecluse(mta.path, *send, "--yes")).stderr
    assert "spring" in (await ecluse(mta.path, "campaigns", "list")).stdout
    assert (
        await ecluse(mta.path, "campaigns", "cancel", again["campaign"], "--yes")
    ).stdout == "Cancelled 0.\n"
    assert "Cancelled" in (await ecluse(mta.path, "campaigns", "show", "spring")).stdout
