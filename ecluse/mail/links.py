"""Sign what we hand out and later take back from strangers: unsubscribe links and return addresses.

An unsubscribe token carries all that acting on it needs, so it works after the delivery's history has gone.
A return address carries only the delivery's id: it must fit 64 octets, and survive a change of case.
"""

import hmac
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from hashlib import blake2b
from typing import NamedTuple

UNSUBSCRIBE_PATH = "/u/"

_TOKEN_SIGNATURE = 16  # Bytes.
_ADDRESS_SIGNATURE = 10
_TOKEN = re.compile(r"[A-Za-z0-9_-]{24,2000}")
_RETURN_ADDRESS = re.compile(r"b-([0-9]{1,19})-([0-9a-f]+)@[^@]+")


class Subscription(NamedTuple):
    tenant: str
    topic: str  # Empty for all of the tenant's campaigns.
    address: str


class Links:
    def __init__(self, secret: str) -> None:
        self._key = blake2b(secret.encode()).digest()

    def unsubscribe_url(self, public_url: str, subscription: Subscription) -> str:
        return public_url.rstrip("/") + UNSUBSCRIBE_PATH + self.unsubscribe_token(subscription)

    def unsubscribe_token(self, subscription: Subscription) -> str:
        payload = "\0".join(subscription).encode()
        signature = self._sign(b"unsubscribe", payload, _TOKEN_SIGNATURE)
        return urlsafe_b64encode(signature + payload).rstrip(b"=").decode()

    def read_unsubscribe_token(self, token: str) -> Subscription | None:
        """None unless we made it."""
        if not _TOKEN.fullmatch(token) or len(token) % 4 == 1:
            return None
        data = urlsafe_b64decode(token + "==")
        signature, payload = data[:_TOKEN_SIGNATURE], data[_TOKEN_SIGNATURE:]
        if not hmac.compare_digest(signature, self._sign(b"unsubscribe", payload, _TOKEN_SIGNATURE)):
            return None
        return Subscription(*payload.decode().split("\0"))

    def return_address(self, delivery_id: int, domain: str) -> str:
        return f"b-{delivery_id}-{self._sign_delivery(str(delivery_id))}@{domain}"

    def read_return_address(self, address: str) -> int | None:
        """The delivery's id, or None unless we made the local part. The domain is the caller's to check."""
        match = _RETURN_ADDRESS.fullmatch(address.lower())
        if match and hmac.compare_digest(match[2], self._sign_delivery(match[1])):
            return int(match[1])
        return None

    def _sign_delivery(self, digits: str) -> str:
        return self._sign(b"return", digits.encode(), _ADDRESS_SIGNATURE).hex()

    def _sign(self, purpose: bytes, payload: bytes, size: int) -> bytes:
        return blake2b(payload, key=self._key, person=purpose, digest_size=size).digest()
