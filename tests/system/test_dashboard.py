"""The dashboard as HTTP sees it: its files, its login, and what a cookie may and may not do."""

import re
from http.cookies import SimpleCookie

import aiohttp

from eclusectl.certs import issue
from tests.support.system import TOKEN
from tests.support.waiting import eventually

SOME_MAIL = {"ids": [1]}


async def fetch(mta, method, path, body=None, *, cookie=None, headers=None):
    """As the dashboard's own page asks, unless `headers` says otherwise."""
    headers = {"Origin": mta.url} if headers is None else headers
    if cookie:
        headers = headers | {"Cookie": f"ecluse_login={cookie}"}
    async with (
        aiohttp.ClientSession() as http,
        http.request(method, mta.url + path, json=body, headers=headers, ssl=False) as response,
    ):
        await response.read()
        return response


async def log_in(mta, token=TOKEN):
    response = await fetch(mta, "POST", "/v1/login", {"token": token})
    assert response.status == 204
    return SimpleCookie(response.headers["Set-Cookie"])["ecluse_login"]


async def status_of(*arguments, **options):
    return (await fetch(*arguments, **options)).status


async def test_every_file_is_served_from_here_under_a_strict_policy(system):
    mta = await system.start_mta()
    page = await fetch(mta, "GET", "/")
    policy = page.headers["Content-Security-Policy"]
    assert page.content_type == "text/html"
    assert {"default-src 'none'", "frame-ancestors 'none'", "trusted-types 'none'"} <= set(policy.split("; "))
    assert not re.search(r"unsafe|\*|https?:|data:", policy)

    wanted, seen = set(re.findall(r'"static/([\w.]+)"', await page.text())), set()
    while wanted - seen:
        name = min(wanted - seen)
        seen.add(name)
        file = await fetch(mta, "GET", f"/static/{name}")
        assert (file.status, file.headers["X-Content-Type-Options"]) == (200, "nosniff"), name
        assert not re.search(r"https?://(?!www\.w3\.org/2000/svg)", await file.text()), name
        wanted |= set(re.findall(r'from "\./([\w.]+)"', await file.text()))
    assert {"main.js", "preview.js", "base.css"} <= seen

    assert await status_of(mta, "GET", "/", headers={"If-None-Match": page.headers["ETag"]}) == 304
    assert await status_of(mta, "GET", "/", headers={"If-None-Match": '"older"'}) == 200
    assert await status_of(mta, "GET", "/static/..%2Fauth.py") == 404
    assert await status_of(mta, "GET", "/v1/status") == 401


async def test_a_login_holds_on_every_mta_until_it_is_ended_revoked_or_old(system):
    first, second = await system.start_mta(), await system.start_mta("b")
    refused = await fetch(first, "POST", "/v1/login", {"token": "not-the-token"})
    assert (refused.status, refused.cookies) == (401, {})

    admin = await log_in(first, f" {TOKEN}\n")  # As pasted.
    assert (admin["httponly"], admin["samesite"], admin["max-age"]) == (True, "Strict", "43200")
    assert not admin["secure"]
    assert await status_of(second, "GET", "/v1/keys", cookie=admin.value) == 200
    [stored] = await system.sql("SELECT digest, sealed_token FROM login")
    assert not any(secret.encode() in column for secret in (TOKEN, admin.value) for column in stored)
    for wrong in (admin.value[:-2], "é", TOKEN):
        assert await status_of(first, "GET", "/v1/login", cookie=wrong) == 401

    made = await first.post("/v1/keys", {"name": "viewer", "tenant": "acme", "read_only": True})
    viewer = (await log_in(first, made["token"])).value
    rights = await (await fetch(second, "GET", "/v1/login", cookie=viewer)).json()
    assert rights == {"name": "viewer", "tenant": "acme", "may_send": False, "is_admin": False}
    assert await status_of(second, "GET", "/v1/overview", cookie=viewer) == 403
    assert await status_of(second, "POST", "/v1/deliveries/cancel", SOME_MAIL, cookie=viewer) == 403

    async def is_dead_on_the_other():
        return await status_of(second, "GET", "/v1/login", cookie=viewer) == 401

    await first.request("DELETE", "/v1/keys/viewer")
    await eventually(is_dead_on_the_other)

    other = (await log_in(first)).value
    out = await fetch(second, "DELETE", "/v1/login", cookie=admin.value)
    assert out.cookies["ecluse_login"]["max-age"] == "0"
    assert await status_of(first, "GET", "/v1/login", cookie=admin.value) == 401
    assert await status_of(first, "GET", "/v1/login", cookie=other) == 200

    await system.sql("UPDATE login SET expires_at = now()")
    assert await status_of(first, "GET", "/v1/login", cookie=other) == 401
    await log_in(first)
    assert len(await system.sql("SELECT FROM login")) == 1


async def test_under_tls_the_cookie_is_secure_and_only_our_own_page_writes_with_it(system):
    tls = issue(system.folder / "pki", ["127.0.0.1"], "host")
    system.settings["tls"] = {name: str(getattr(tls, name)) for name in ("cert_file", "key_file", "ca_file")}
    mta = await system.start_mta()
    cookie = await log_in(mta)
    assert cookie["secure"]

    cancel = ("POST", "/v1/deliveries/cancel", SOME_MAIL)
    for headers in (
        {},
        {"Origin": "null"},
        {"Origin": "https://elsewhere.test"},
        {"Origin": "https://127.0.0.1:1"},
        {"Origin": mta.url.replace("https:", "http:")},
        {"Origin": "https://127.0.0.1:1", "Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        for request in (cancel, ("POST", "/v1/login", {"token": TOKEN}), ("DELETE", "/v1/login")):
            assert await status_of(mta, *request, cookie=cookie.value, headers=headers) == 403, (
                request,
                headers,
            )

    behind_a_proxy = {"Origin": "https://mail.example.test", "Sec-Fetch-Site": "same-origin"}
    assert await status_of(mta, *cancel, cookie=cookie.value, headers=behind_a_proxy) == 200
    assert await status_of(mta, *cancel, cookie=cookie.value) == 200
    assert await status_of(mta, *cancel, headers={"Authorization": f"Bearer {TOKEN}"}) == 200
