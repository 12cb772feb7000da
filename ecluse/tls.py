"""TLS between our own processes and their users, from the config's `tls`. Without it, each gives None."""

import ssl
from typing import NamedTuple

from ecluse.config import Tls
from ecluse.terms import EcluseError


class KeyPair(NamedTuple):
    """PEM text, in the order that `grpc.ssl_server_credentials([pair])` wants."""

    key: bytes
    certificate: bytes


def server_context(tls: Tls | None) -> ssl.SSLContext | None:
    if tls is None:
        return None
    if not tls.cert_file or not tls.key_file:
        raise EcluseError("a server needs tls.cert_file and tls.key_file; ecluse certs makes them")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(tls.cert_file, tls.key_file, password=b"")  # Never prompt for one.
    except ssl.SSLError:
        raise EcluseError(
            f"{tls.cert_file} and {tls.key_file} are not a PEM certificate and its key, with no passphrase"
        ) from None
    except OSError as error:
        raise EcluseError(f"cannot read {tls.cert_file} or {tls.key_file}: {error.strerror}") from None
    return context


def client_context(tls: Tls | None) -> ssl.SSLContext | None:
    """Trust `ca_file` alone, or the system's authorities if there is none."""
    if tls is None:
        return None
    try:
        return ssl.create_default_context(cafile=tls.ca_file)
    except ssl.SSLError:
        raise EcluseError(f"{tls.ca_file} holds no PEM certificate") from None
    except OSError as error:
        raise EcluseError(f"cannot read {tls.ca_file}: {error.strerror}") from None


def key_pair(tls: Tls) -> KeyPair:
    server_context(tls)  # gRPC would only say that it failed to bind.
    assert tls.key_file and tls.cert_file
    return KeyPair(tls.key_file.read_bytes(), tls.cert_file.read_bytes())


def root_certificates(tls: Tls) -> bytes | None:
    """The argument of `grpc.ssl_channel_credentials`."""
    client_context(tls)
    return tls.ca_file.read_bytes() if tls.ca_file else None
