"""Whose certificates we believe, on a relay, an MX or an MTA-STS policy host."""

import functools
import ssl
from pathlib import Path

from ecluse.terms import EcluseError


@functools.cache
def verifying_context(ca_file: Path | None) -> ssl.SSLContext:
    """Trust the system's authorities and those of `smtp.ca_file`. Built once, since it is slow."""
    context = ssl.create_default_context()
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            raise EcluseError(f"cannot load smtp.ca_file {ca_file}: {error.strerror}") from None
    return context
