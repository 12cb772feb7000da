"""Where the hosts of a chaos run live: all on loopback, or each in a network namespace of its own.

The namespaces hang on a bridge in one more, the hub, which the test itself enters along with its
receivers and PostgreSQL. None has a route out, and the machine's own network is never touched.
"""

import contextlib
import ctypes
import os
import subprocess

HOSTS = {"statd-1": 21, "statd-2": 22, "host-a": 11, "host-b": 12}
NOBODY = "02:00:00:00:00:00"  # Frames for this hardware address vanish, with no error to the sender.
CLONE_NEWNET = 0x40000000


class Loopback:
    subnet = "127.0.0"
    separate = False

    def address(self, host):
        return f"{self.subnet}.{HOSTS[host]}"

    def prefix(self, host):
        return ()


class Namespaces(Loopback):
    subnet = "10.77.0"
    separate = True
    database = f"{subnet}.2"

    def __init__(self):
        self._stem = f"ecluse-chaos-{os.getpid()}"

    def prefix(self, host):
        return ("ip", "netns", "exec", f"{self._stem}-{host}")

    @contextlib.contextmanager
    def built(self):
        """Threads and processes that the caller starts meanwhile are in the hub too."""
        with contextlib.ExitStack() as undo:
            for host in ("hub", *HOSTS):
                subprocess.run(["ip", "netns", "add", f"{self._stem}-{host}"], check=True)
                undo.callback(subprocess.run, ["ip", "netns", "delete", f"{self._stem}-{host}"], check=True)
                self._ip(host, "link set lo up")
            self._ip("hub", "link add switch address 02:00:00:00:00:01 type bridge", "link set switch up")
            self._ip(
                "hub", *(f"address add {self.subnet}.{n}/24 dev switch" for n in (1, 2, *range(101, 109)))
            )
            for host in HOSTS:
                self._ip(
                    "hub",
                    f"link add {host} type veth peer name eth0 netns {self._stem}-{host}",
                    f"link set {host} master switch up",
                )
                self._ip(host, f"address add {self.address(host)}/24 dev eth0", "link set eth0 up")
            undo.callback(_enter, undo.enter_context(open("/proc/thread-self/ns/net")))
            _enter(undo.enter_context(open(f"/run/netns/{self._stem}-hub")))
            yield self

    @contextlib.contextmanager
    def unplugged(self, host):
        self._ip("hub", f"link set {host} nomaster")
        try:
            yield
        finally:
            self._ip("hub", f"link set {host} master switch")

    @contextlib.contextmanager
    def cut(self, host, *addresses):
        """Lose all that the host sends to these addresses. It still hears them."""
        self._ip(
            host, *(f"neighbour replace {to} lladdr {NOBODY} dev eth0 nud permanent" for to in addresses)
        )
        try:
            yield
        finally:
            self._ip(host, *(f"neighbour delete {to} dev eth0" for to in addresses))

    def _ip(self, host, *commands):
        arguments = ["ip", "-netns", f"{self._stem}-{host}", "-batch", "-"]
        subprocess.run(arguments, input="\n".join(commands), text=True, check=True)


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), f"cannot enter {namespace.name}")
