"""A private Postfix, run from a temporary folder on loopback. The machine's own is not touched.

    with Postfix(relayhost="[127.0.0.1]:2587") as postfix:
        smtplib.SMTP("127.0.0.1", postfix.port)

It needs root. Keyword arguments are settings of main.cf; `postfix.log` is its log so far.
"""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from eclusectl.ports import free_port

PROGRAM = shutil.which("postfix", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
needs_postfix = pytest.mark.skipif(not PROGRAM or os.geteuid() != 0, reason="needs Postfix, and root")

# No service runs in a chroot, and the only port is ours.
SERVICES = """
127.0.0.1:{port} inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
tlsmgr unix - - n 1000? 1 tlsmgr
tlsproxy unix - - n - 0 tlsproxy
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
flush unix n - n 1000? 0 flush
proxymap unix - - n - - proxymap
smtp unix - - n - - smtp
relay unix - - n - - smtp
showq unix n - n - - showq
error unix - - n - - error
retry unix - - n - - error
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
postlog unix-dgram n - n - 1 postlogd
"""


class Postfix:
    def __init__(self, *, relayhost, **settings):
        """All mail goes to `relayhost`, so that none can leave the machine by mistake."""
        self.port = free_port()
        self._settings = {"relayhost": relayhost, **settings}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="postfix-"))
        try:
            self._configure()
            self._command("start")
            self._wait_for_port()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._command("stop", check=False)
        shutil.rmtree(self.folder)

    @property
    def log(self):
        path = self.folder / "log"
        return path.read_text(errors="replace") if path.exists() else ""

    def _configure(self):
        self.folder.chmod(0o755)
        for name in ("config", "queue", "data"):
            (self.folder / name).mkdir()
        shutil.chown(self.folder / "data", "postfix")
        settings = {
            "compatibility_level": "3.6",
            "queue_directory": self.folder / "queue",
            "data_directory": self.folder / "data",
            "maillog_file": self.folder / "log",
            "maillog_file_prefixes": self.folder,
            "myhostname": "postfix.test",
            "mydestination": "",
            "mynetworks": "127.0.0.0/8",
            "inet_interfaces": "127.0.0.1",
            "inet_protocols": "ipv4",
            "alias_maps": "",
            "smtpd_peername_lookup": "no",
            "smtp_dns_support_level": "disabled",
        } | self._settings
        main = "".join(f"{name} = {value}\n" for name, value in settings.items())
        (self.folder / "config/main.cf").write_text(main)
        (self.folder / "config/master.cf").write_text(SERVICES.format(port=self.port))

    def _command(self, verb, check=True):
        done = subprocess.run([PROGRAM, "-c", self.folder / "config", verb], capture_output=True, text=True)
        assert not check or done.returncode == 0, done.stderr + self.log

    def _wait_for_port(self):
        deadline = time.monotonic() + 30
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            assert time.monotonic() < deadline, self.log
            time.sleep(0.05)
