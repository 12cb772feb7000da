"""Who is behind a request, and whether they may use its endpoint."""

from aiohttp import web

from mta.errors import Forbidden, Unauthorized
from mta.intake.keys import Caller
from mta.services import Services
from mta.web.endpoints import Access

NOBODY = Caller("nobody", tenant="", may_send=False)


async def authorize(services: Services, request: web.Request, access: Access) -> Caller:
    if access is Access.PUBLIC:
        return NOBODY
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthorized("send a token, as in Authorization: Bearer TOKEN")
    caller = await services.keys.identify(token.strip())
    if access is Access.SEND and not caller.may_send:
        raise Forbidden("this key is read-only")
    if access is Access.OVERSEE and caller.tenant is not None:
        raise Forbidden("this is about every tenant, and the key belongs to one")
    if access is Access.ADMIN and not caller.is_admin:
        raise Forbidden("this needs the admin token")
    return caller
