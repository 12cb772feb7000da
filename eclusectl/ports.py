"""Free ports for the demo, the benchmark and the tests."""

import errno
import random
import socket

_reservations: list[socket.socket] = []


def free_port() -> int:
    """Return a TCP and UDP port that stays ours even while its server restarts.

    It lies below the range from which the kernel picks, and this process holds the port above it
    until it exits, which tells other callers to look elsewhere.
    """
    while True:
        port = random.SystemRandom().randrange(12_000, 32_000, 2)
        reservation = socket.socket()
        try:
            reservation.bind(("127.0.0.1", port + 1))
            for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                with socket.socket(type=kind) as probe:
                    probe.bind(("127.0.0.1", port))
        except OSError as error:
            reservation.close()
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            _reservations.append(reservation)
            return port
