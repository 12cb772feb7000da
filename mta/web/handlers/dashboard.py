"""Serve the dashboard's files, and log its user in and out. All else that it does is the ordinary API."""

import hashlib
from importlib.resources import files
from pathlib import PurePath
from typing import Annotated, NamedTuple

from aiohttp import web
from msgspec import Meta, Struct

from mta.errors import NotFound
from mta.web import logins
from mta.web.auth import require_own_page
from mta.web.endpoints import Access, Call, endpoint

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With these two, the browser refuses to turn any string into markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # The browser asks each time, so an upgrade never mixes two versions.
}


class Credentials(Struct, forbid_unknown_fields=True):
    token: Annotated[str, Meta(max_length=1000, description="The admin token, or an API key.")]


class Rights(Struct):
    name: str
    tenant: Annotated[str | None, Meta(description="Whose mail it sees. Null: everyone's.")]
    may_send: Annotated[bool, Meta(description="And cancel, retry or resend the mail that it sees.")]
    is_admin: bool


class File(NamedTuple):
    body: bytes
    content_type: str
    etag: str


def _read_files() -> dict[str, File]:
    found = {}
    for entry in (files("mta.web") / "static").iterdir():
        if content_type := _TYPES.get(PurePath(entry.name).suffix):
            body = entry.read_bytes()
            found[entry.name] = File(body, content_type, hashlib.sha256(body).hexdigest()[:32])
    return found


_FILES = _read_files()


@endpoint("GET", "/", Access.PUBLIC)
async def page(call: Call) -> web.Response:
    """The dashboard. The page itself holds no data."""
    return _serve(call.request, "index.html")


@endpoint("GET", "/static/{name}", Access.PUBLIC)
async def static_file(call: Call) -> web.Response:
    """A script, style sheet or picture of the dashboard."""
    return _serve(call.request, call.request.match_info["name"])


@endpoint("POST", "/v1/login", Access.PUBLIC, status=204)
async def log_in(call: Call, body: Credentials) -> web.Response:
    """Trade a token for a cookie that lasts 12 hours. Only the dashboard's own page may."""
    require_own_page(call.request)
    token, pool = body.token.strip(), call.services.pool
    await call.services.keys.identify(token)
    response = web.Response(status=204)
    response.set_cookie(
        logins.COOKIE,
        await logins.open_for(pool, token),
        max_age=logins.LASTS,
        httponly=True,
        samesite="Strict",
        secure=call.request.headers.get("Origin", "").startswith("https:"),  # A proxy may have ended the TLS.
    )
    return response


@endpoint("GET", "/v1/login", Access.READ)
async def rights(call: Call) -> Rights:
    """Who the caller is, and what it may do."""
    caller = call.caller
    return Rights(caller.name, caller.tenant, caller.may_send, caller.is_admin)


@endpoint("DELETE", "/v1/login", Access.PUBLIC, status=204)
async def log_out(call: Call) -> web.Response:
    """End the cookie's login, on every mta."""
    require_own_page(call.request)
    await logins.close(call.services.pool, call.request.cookies.get(logins.COOKIE, ""))
    response = web.Response(status=204)
    response.del_cookie(logins.COOKIE)
    return response


def _serve(request: web.Request, name: str) -> web.Response:
    if (file := _FILES.get(name)) is None:
        raise NotFound("the dashboard has no such file")
    if any(known.value == file.etag for known in request.if_none_match or ()):
        response = web.Response(status=304, headers=_HEADERS)
    else:
        response = web.Response(
            body=file.body, content_type=file.content_type, charset="utf-8", headers=_HEADERS
        )
    response.etag = file.etag
    return response
