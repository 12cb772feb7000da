"""Finding mail and acting on it, through the API and `ecluse queue`."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

from eclusectl.demo.receiver import CLOSE
from tests.support.console import ecluse
from tests.support.system import ROOMY
from tests.support.waiting import eventually


async def test_an_operator_sees_why_mail_waits_and_brings_it_back(system):
    troubles = {
        ("rcpt", "grey@d.test"): b"450 4.2.0 Greylisted \x1b[2J, try again later\r\n",
        ("rcpt", "listed@d.test"): b"550 5.7.1 Client host blocked using zen.spamhaus.org\r\n",
        ("rcpt", "dead@d.test"): b"550 5.1.1 User unknown\r\n",
        ("stored", "cut@d.test"): CLOSE,
    }
    receiver = await system.receiver(script=lambda step, _, to: troubles.pop((step, to), None))
    mta = await system.start(ROOMY)
    deadline = (datetime.now(UTC) + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%SZ")
    grey, listed, dead, cut = await mta.send(
        *(to for _, to in troubles), tags=["spring"], expires_at=deadline
    )
    for delivery, state in [(listed, "failed"), (dead, "failed"), (cut, "interrupted")]:
        await mta.reaches(delivery, state)

    async def deferred():
        found = await mta.get(f"/v1/deliveries/{grey}")
        return found["attempts"] == 1 and found

    found = await eventually(deferred)
    assert (found["state"], found["cause"], found["tags"]) == ("queued", "greylisted", ["spring"])
    assert datetime.fromisoformat(found["next_attempt_at"]) > datetime.now(UTC) + timedelta(minutes=4)
    assert "greylisted" in found["waiting"]
    shown = await ecluse(mta.path, "queue", "show", grey)
    assert "mx.host.test" in shown.stdout and "Greylisted" in shown.stdout and "\x1b" not in shown.stdout
    listing = await ecluse(mta.path, "queue", "list", "--tag", "spring", "--state", "failed", "--limit", 1)
    assert "dead@d.test" in listing.stdout and f"--before {dead}" in listing.stdout

    blocked = "queue", "retry", "--cause", "reputation", "--since", "2h"
    declined = await ecluse(mta.path, *blocked, stdin="n\n")
    assert declined.exit_code == 1 and "1 delivery?" in declined.stderr
    assert (await mta.get(f"/v1/deliveries/{listed}"))["state"] == "failed"
    assert "Queued 1 delivery" in (await ecluse(mta.path, *blocked, stdin="y\n")).stdout
    assert (await ecluse(mta.path, "queue", "retry", cut)).exit_code == 1
    assert json.loads((await ecluse(mta.path, "queue", "retry", grey, "--json")).stdout)["changed"] == 1
    assert (await ecluse(mta.path, "queue", "resend", "--state", "interrupted", "--yes")).exit_code == 0

    assert (await mta.reaches(listed, "delivered"))["expires_at"] == deadline
    await mta.reaches(cut, "delivered")
    history = (await mta.reaches(grey, "delivered"))["history"]
    assert [(one["step"], one["outcome"], one["public_id"], one["address"]) for one in history] == [
        ("rcpt", "deferred", "one", "127.0.0.2"),
        ("dot", "delivered", "one", "127.0.0.2"),
    ]
    arrived = sorted(arrival.recipient for arrival in receiver.arrivals)
    assert arrived == ["cut@d.test", "cut@d.test", "grey@d.test", "listed@d.test"]
    counts = (await mta.get("/v1/deliveries/counts", tag="spring"))["counts"]
    assert {state: count for state, count in counts.items() if count} == {"delivered": 3, "failed": 1}


async def test_cancelling_stops_mail_in_flight_and_a_slip_cancels_nothing(system):
    reached, go_on = asyncio.Event(), asyncio.Event()

    async def script(step, _, to):
        if (step, to) == ("rcpt", "late@d.test"):
            reached.set()
            await go_on.wait()

    receiver = await system.receiver(script=script)
    mta = await system.start({"mx": "*", "max_connections": 1})
    [late] = await mta.send("late@d.test", tags=["oops"])
    await reached.wait()
    [kept] = await mta.send("kept@d.test")

    for slip in [{}, {"tags": "oops"}, {"tag": ""}, {"ids": []}, {"tag": None, "tenant": "default"}, None]:
        assert (await mta.request("POST", "/v1/deliveries/cancel", slip))[0] == 400, slip
    assert (await mta.request("POST", "/v1/deliveries/cancel", {"tenant": "default"}, tag="oops"))[0] == 400
    for slip in [(), ("--tag", ""), ("--tag", "oops", "--tag", "other"), ("--since", "2"), ("oops",)]:
        assert (await ecluse(mta.path, "queue", "cancel", "--yes", *slip)).exit_code, slip
    for unknown in ("0", "x", "9" * 30):
        assert (await mta.request("GET", f"/v1/deliveries/{unknown}"))[0] == 404

    assert "Cancelled 1 delivery" in (await ecluse(mta.path, "queue", "cancel", "--tag", "oops", "-y")).stdout
    go_on.set()
    await mta.reaches(kept, "delivered")
    await mta.reaches(late, "cancelled")
    assert [arrival.recipient for arrival in receiver.arrivals] == ["kept@d.test"]
