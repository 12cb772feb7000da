"""Which public ids the mtas have declared, so that a forgotten `public_id` cannot multiply a limit.

The id `default` may be the same address as a named one. While both are declared, it is the hosts that have
`default` that are refused, whichever came first: theirs is the config to mend.
"""

import contextlib
from collections.abc import Iterator

from ecluse.terms import DEFAULT
from ecluse.v1.admin_pb2 import Host


class Hosts:
    def __init__(self) -> None:
        self._watching: list[Host] = []
        self._with_default: set[str] = set()  # Remembered, since a refused host's watch ends.

    @contextlib.contextmanager
    def declared(self, host: Host) -> Iterator[None]:
        if DEFAULT in host.public_ids:
            self._with_default.add(host.name)
        else:
            self._with_default.discard(host.name)
        self._watching.append(host)
        try:
            yield
        finally:
            self._watching.remove(host)

    @property
    def public_ids(self) -> set[str]:
        return {public_id for host in self._watching for public_id in host.public_ids}

    def objection(self, name: str) -> str | None:
        """Why this host may not send, if it may not."""
        if name in self._with_default and (named := self.public_ids - {DEFAULT}):
            return (
                f"it has an IP with no public_id, which may be the same address as {min(named)}; "
                "give every IP of its routes a public_id"
            )
        return None
