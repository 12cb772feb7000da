"""Whatever a client sends, the answer is never an internal error. FUZZ_ROUNDS=100 tries harder."""

import json
import os
import random

import aiohttp

from tests.support.smtp import start_with_submission, talking
from tests.support.system import TOKEN, message

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1"))
AWKWARD = [
    *(None, True, 0, -1, 2**63, 10**30, 1.5, [], {}, [[]], [""], [None], {"": ""}, {"a\0": "\0"}),
    *("", " ", "\0", "a\0b", "\r\nBcc: x@d.test", "\ud800", "é" * 99, "x" * 1100, "٣", "²", "%", "*", "\\"),
    *("@", "<>", "a@[127.0.0.2]", '"a\\"b"@d.test', "zoé@bücher.test", "a@xn--.test", "a@d.test."),
    *(
        "0001-01-01T00:00:00+23:59",
        "1969-01-01T00:00:00Z",
        "0001-01-01T00:00:00Z",
        "9998-12-31T23:59:59Z",
        "9999-12-31T23:59:59-23:59",
    ),
    *(
        "9" * 400 + "d",
        "1e999",
        "nan",
        "{{",
        "{{ a.b.c }}",
        "{{ 1 // 0 }}",
        "{% if %}",
        "z" * 64 + "@erased.invalid",
    ),
]
TIMES = {"send_at": "2100-01-01T00:00:00Z", "expires_at": "2100-01-02T00:00:00Z"}
FILES = [{"filename": "a.png", "content_base64": "eA==", "content_type": "image/png", "content_id": "a"}]
CONTENT = {
    "html": "<p>",
    "headers": {"Cc": "c@d.test"},
    "attachments": FILES,
    "tags": ["t"],
    "route": "default",
}
CAMPAIGN = {"from": "a@sender.test", "name": "c", "subject": "{{ name }}", "topic": "t", **CONTENT, **TIMES}
ROW = {"to": "a@d.test", "variables": {"name": "Zoé"}}
FILTER = {
    "recipient": "a@d.test",
    "message_id": "1.a@b",
    "tag": "t",
    "domain": "d.test",
    "since": "2h",
    "content": 1,
}
ENTRY = {"address": "b@d.test", "tenant": "t", "topic": "t", "detail": "d", "expires_at": TIMES["send_at"]}


def requests(campaign):
    plan = {"campaign": {**CAMPAIGN, "name": "p"}, "sample": ROW, "recipients": 5, "domains": {"d.test": 5}}
    return [
        ("POST", "/v1/messages", message("a@d.test", **CONTENT, **TIMES)),
        ("POST", "/v1/messages", [message("a@d.test", raw="Subject: a\n\nb", send_at=TIMES["send_at"])]),
        ("POST", "/v1/messages", message("a@d.test", idempotency_key="k", **TIMES)),
        ("POST", "/v1/campaigns", {**CAMPAIGN, "name": "v", "variants": [{"name": "a", "weight": 2}]}),
        ("POST", "/v1/campaigns/preview", plan),
        ("POST", "/v1/campaigns/screen", {"addresses": ["a@d.test"], "id": campaign, "topic": "t"}),
        ("POST", f"/v1/campaigns/{campaign}/recipients", [ROW]),
        ("POST", "/v1/deliveries/cancel", {**FILTER, "ids": [1]}),
        ("POST", "/v1/suppressions", {"entries": [ENTRY]}),
        ("POST", "/v1/suppressions/remove", {"address": "c@d.test", "tenant": "t"}),
        ("POST", "/v1/keys", {"name": "k", "tenant": "t", "domains": ["d.test"], "routes": ["default"]}),
        ("POST", "/v1/erase", {"address": "e@d.test"}),
        ("GET", "/v1/deliveries", {**FILTER, "before": 9, "limit": 9}),
        ("GET", "/v1/suppressions", {"address": "b@d.test", "tenant": "t", "after": ""}),
        ("GET", "/v1/campaigns", {"name": "c", "before": 9}),
    ]


def spoiled(value, chance):
    """The same, with one part replaced."""
    if isinstance(value, dict) and chance.random() < 0.95:
        key = chance.choice(list(value))
        if chance.random() < 0.1:
            return {**value, str(chance.choice(AWKWARD)): value[key]}
        return {**value, key: spoiled(value[key], chance)}
    if isinstance(value, list) and chance.random() < 0.8:
        return [spoiled(value[0], chance)]
    return chance.choice([each for each in AWKWARD if isinstance(each, str) or chance.random() < 0.5])


async def test_no_request_or_command_is_an_internal_error(system):
    mta, chance = await start_with_submission(system), random.Random(6)
    campaign = (await mta.post("/v1/campaigns", CAMPAIGN))["id"]
    faults = []
    for method, path, good in requests(campaign):
        for attempt, given in enumerate([good, *(spoiled(good, chance) for _ in range(15 * ROUNDS))]):
            if isinstance(given, dict) and given.get("name") == "v":
                given["name"] += str(attempt)  # Or all but the first would get no further than a conflict.
            if method == "POST":
                status, answer = await mta.request(method, path, given)
            elif isinstance(given, dict):
                query = {ascii(name)[1:-1]: str(value).replace("\ud800", "") for name, value in given.items()}
                status, answer = await mta.request(method, path, **query)
            if status >= (500 if attempt else 300):
                faults.append((path, given, answer))
    assert not faults

    verbs = [b"MAIL FROM:", b"RCPT TO:", b"MAIL FROM:<a@sender.test>", b"RSET ", b"NOOP ", b"AUTH ", b"EHLO "]
    pieces = [
        b"<",
        b">",
        b"a@d.test",
        b'"',
        b"\\",
        b" ",
        b"\0",
        b"\xff",
        b"\xc3\xa9",
        b"\r",
        b"@",
        b" SIZE=",
        b"9" * 30,
    ]
    async with talking(mta.config.mta.submission) as talk:
        for _ in range(300 * ROUNDS):
            line = chance.choice(verbs) + b"".join(chance.choices(pieces, k=chance.randrange(6)))
            assert (await talk.say(line))[:1] in ("2", "5"), line
        await talk.say(b"RSET")
        assert (await talk.send("a@d.test")).startswith("250")

    async def status_of(data, **headers):
        async with http.post(mta.url + "/v1/messages", data=data, headers=headers) as response:
            return response.status

    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}) as http:
        assert await status_of(b"[" * 100_000) == 400
        assert await status_of(json.dumps(message(*[""] * 1_600_000))) == 413
        assert await status_of(b"not gzip", **{"Content-Encoding": "gzip"}) == 400
    assert (await mta.request("GET", "/v1/deliveries?state=failed&state=expired"))[0] == 400
    early = {**CAMPAIGN, "name": "early", "send_at": "0001-01-01T00:00:00+01:00"}
    assert (await mta.request("POST", "/v1/campaigns", early))[0] == 400
    plan = {"campaign": CAMPAIGN, "domains": {"x" * 300: 1}}
    assert (await mta.request("POST", "/v1/campaigns/preview", plan))[0] == 400
