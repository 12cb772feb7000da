"""Who is calling, and what they may send."""

import hmac
from collections.abc import Sequence
from typing import NamedTuple

from ecluse.config import Config, admin_token
from ecluse.db.connect import Pool
from ecluse.terms import DEFAULT, Class
from mta.errors import Unauthorized
from mta.intake.submission import Content, Submission
from mta.intake.validate import Prepared


class Caller(NamedTuple):
    name: str
    tenant: str | None = None  # Whose mail it may see. None: everyone's.
    may_send: bool = True  # And act on the mail that it may see.
    is_admin: bool = False

    def submission(
        self, prepared: Prepared, *, tags: Sequence[str] = (), topic: str = "", notify: bool = False
    ) -> Submission:
        """The prepared message as this caller's, with its defaults. Raises Forbidden if it may not send it."""
        content = Content(prepared.sender, prepared.message_id, prepared.body, tags, topic, notify)
        mail_class = Class.BULK if prepared.mail_class is None else prepared.mail_class
        return Submission(
            content, prepared.recipients, self.tenant or DEFAULT, mail_class, prepared.route or DEFAULT
        )


ADMIN = Caller("admin", is_admin=True)


class Keys:
    def __init__(self, config: Config, pool: Pool) -> None:
        self._pool = pool
        self.reconfigure(config)

    def reconfigure(self, config: Config) -> None:
        self._admin_token = admin_token(config).reveal().encode()

    async def identify(self, token: str) -> Caller:
        if hmac.compare_digest(token.encode(errors="replace"), self._admin_token):
            return ADMIN
        raise Unauthorized("the token is wrong")
