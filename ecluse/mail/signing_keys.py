"""Read DKIM keys, and say how they are published. The mta checks them; its children sign with them."""

from base64 import b64encode
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from ecluse.terms import EcluseError

PrivateKey = RSAPrivateKey | Ed25519PrivateKey

MIN_RSA_BITS = 1024  # RFC 8301 3.2.


def load_key(path: Path) -> PrivateKey:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    except OSError as error:
        raise EcluseError(f"cannot read the DKIM key {path}: {error.strerror}") from None
    except TypeError:
        raise EcluseError(f"the DKIM key {path} has a passphrase: store it without one") from None
    except (ValueError, UnsupportedAlgorithm):
        raise EcluseError(f"the DKIM key {path} is not a private key in PEM form") from None
    if not isinstance(key, PrivateKey):
        raise EcluseError(f"the DKIM key {path} is neither RSA nor Ed25519")
    if isinstance(key, RSAPrivateKey) and key.key_size < MIN_RSA_BITS:
        raise EcluseError(f"the DKIM key {path} has {key.key_size} bits; receivers need {MIN_RSA_BITS}")
    return key


def record_name(domain: str, selector: str) -> str:
    return f"{selector}._domainkey.{domain}"


def record(key: PrivateKey) -> str:
    """The text of the TXT record that publishes this key."""
    if isinstance(key, Ed25519PrivateKey):
        return f"v=DKIM1; k=ed25519; p={b64encode(key.public_key().public_bytes_raw()).decode()}"
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    public = key.public_key().public_bytes(serialization.Encoding.DER, form)
    return f"v=DKIM1; k=rsa; p={b64encode(public).decode()}"
