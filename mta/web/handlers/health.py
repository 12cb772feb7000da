"""For load balancers."""

import msgspec

from mta.errors import Unavailable
from mta.web.endpoints import Access, Call, endpoint


class Health(msgspec.Struct):
    accepting: bool = True


@endpoint("GET", "/healthz", Access.PUBLIC)
async def health(call: Call) -> Health:
    """200 while this mta accepts mail, with or without statd."""
    if not call.services.intake.open:
        raise Unavailable("this mta is stopping")
    if not call.services.host.reaches_database:
        raise Unavailable("the database is away")
    return Health()
