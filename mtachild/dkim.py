"""Sign messages with DKIM (RFC 6376), with RSA or Ed25519 keys (RFC 8463).

Signing is the last thing done to a message, over the bytes that go on the wire before dot-stuffing. Those
have CRLF line ends only, which lets the relaxed canonical form be made with a few whole-buffer replacements.
"""

from base64 import b64encode
from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ecluse.config import Dkim
from ecluse.mail import wire
from ecluse.mail.signing_keys import PrivateKey, load_key
from ecluse.mail.wire import CRLF

# What a reader sees or acts on, and no relay should change (RFC 6376 5.4.1, RFC 8058 4).
_SIGNED = frozenset(
    b"""from sender reply-to to cc subject date message-id in-reply-to references mime-version content-type
    content-transfer-encoding list-id list-unsubscribe list-unsubscribe-post feedback-id""".split()
)


class Key(NamedTuple):
    domain: str
    selector: str
    private: PrivateKey


class Keyring:
    def __init__(self, entries: Iterable[Dkim]) -> None:
        self._keys: dict[str, list[Key]] = {}
        for entry in entries:
            key = Key(entry.domain, entry.selector, load_key(entry.key_file))
            self._keys.setdefault(entry.domain, []).append(key)

    def __bool__(self) -> bool:
        return bool(self._keys)

    def signer_for(self, domain: str) -> "Signer | None":
        """Signs with every key of this domain and of its parents, if there is any."""
        keys: list[Key] = []
        while domain:
            keys += self._keys.get(domain, ())
            domain = domain.partition(".")[2]
        return Signer(keys) if keys else None


class Signer:
    """Signs the messages made from one content, which often share their body."""

    def __init__(self, keys: list[Key]) -> None:
        self._keys = keys
        self._body: bytes | None = None
        self._body_hash = b""

    def sign(self, message: bytes, now: float) -> bytes:
        head, body = wire.split(message)
        if body != self._body:
            self._body, self._body_hash = body, b64encode(sha256(_relaxed_body(body)).digest())
        # A verifier takes repeated fields from the bottom up (RFC 6376 5.4.2).
        signed = [(field, name.lower()) for field, name in wire.fields(head)[::-1] if name.lower() in _SIGNED]
        text = b"".join([_relaxed_field(field) + CRLF for field, _ in signed])
        # Naming From once more than it occurs keeps anyone from adding another (RFC 6376 8.15).
        names = [name for _, name in signed] + [b"from"]
        listed = b":\r\n ".join([b":".join(names[at : at + 4]) for at in range(0, len(names), 4)])
        return b"".join([*[self._signature(key, listed, text, now) for key in self._keys], message])

    def _signature(self, key: Key, names: bytes, text: bytes, now: float) -> bytes:
        algorithm = "ed25519" if isinstance(key.private, Ed25519PrivateKey) else "rsa"
        field = (
            f"DKIM-Signature: v=1; a={algorithm}-sha256; c=relaxed/relaxed;\r\n"
            f" d={key.domain}; s={key.selector}; t={int(now)};\r\n"
        ).encode() + b" h=%b;\r\n bh=%b;\r\n b=" % (names, self._body_hash)
        text += _relaxed_field(field)
        if isinstance(key.private, Ed25519PrivateKey):
            signature = b64encode(key.private.sign(sha256(text).digest()))
        else:
            signature = b64encode(key.private.sign(text, padding.PKCS1v15(), hashes.SHA256()))
        return field + b"\r\n ".join([signature[at : at + 72] for at in range(0, len(signature), 72)]) + CRLF


def _relaxed_field(field: bytes) -> bytes:
    name, _, value = field.partition(b":")
    return name.lower() + b":" + _single_spaced(value.replace(CRLF, b"")).strip(b" ")


def _relaxed_body(body: bytes) -> bytes:
    body = _single_spaced(body).replace(b" \r\n", CRLF).rstrip(CRLF)
    return body + CRLF if body else b""


def _single_spaced(data: bytes) -> bytes:
    data = data.replace(b"\t", b" ")
    while len(shorter := data.replace(b"  ", b" ")) < len(data):  # Each pass halves every run.
        data = shorter
    return data
